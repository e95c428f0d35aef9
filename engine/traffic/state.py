"""The records that the rule-based model's kernels work on. Steps count from the scene's first."""

from typing import Any

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.geometry import Box
from hardmile.engine.scene.tracks import Category

Record = Any  # one element of a structured array: `agent.x` in a kernel, `agent["x"]` in Python

PEDESTRIAN = int(Category.PEDESTRIAN)
AT_REST_MPS = 0.3

_MOTION = [
    *((name, "f8") for name in ("x", "y", "heading", "cos", "sin", "vx", "vy")),
    ("speed", "f8"),  # forward, never negative
    ("acceleration", "f8"),
    ("arc_m", "f8"),  # of the box centre, along the agent's route
]

# One agent at one step of the log. Speed and arc length run on through the gaps in its track.
LOGGED = np.dtype([*_MOTION, ("present", "?")], align=True)

AGENT = np.dtype(
    [
        *_MOTION,
        ("length_m", "f8"),
        ("width_m", "f8"),
        ("category", "i8"),
        ("route_first", "i8"),  # its rows of the route table; none for an agent that never moves
        ("route_stop", "i8"),
        ("offset_m", "f8"),  # what is left of the mismatch with the route at take-over
        ("skew_rad", "f8"),
        ("last_step", "i8"),  # of its logged track; -1 without one
        ("clock", "i8"),  # the latest step so far at which its log was no further along
        ("cruise_mps", "f8"),  # desired speed once it no longer keeps to the log's
        ("wish_mps", "f8"),  # desired speed here and now
        ("limit_share", "f8"),  # of the speed limit that it allows itself
        ("alive_until", "i8"),
        ("stand_until", "i8"),
        ("stand_mps2", "f8"),
        ("brake_until", "i8"),
        ("brake_mps2", "f8"),
        ("boost_until", "i8"),
        ("boost_mps2", "f8"),
        ("boost_top_mps", "f8"),
        ("noticed_from", "i8"),  # when others can first tell where its new route leads
        ("cuts_in_to_m", "f8"),  # up to this arc length it does not wait for traffic from behind
        ("halt_m", "f8"),  # the stop line that holds it, or infinity
        ("stopped_for_m", "f8"),  # the last stop sign that it has served
        ("yield_mps2", "f8"),  # the most that right of way allows, until the next review
        ("waited", "i8"),  # steps at rest
        ("queued", "i8"),  # reviews since it stopped at, or entered, the junction that it is at
        ("in_junction", "?"),
        ("faces_green", "?"),
        ("present", "?"),
        ("gone", "?"),  # for good
        ("driven", "?"),  # by the model; otherwise it replays its log
        ("pinned", "?"),
        ("departs", "?"),  # from its log, so that others may have to react
        ("on_logged_route", "?"),
        ("at_logged_pace", "?"),
        ("parked", "?"),  # throughout its log
        ("edited", "?"),
        ("leaves_at_end", "?"),  # of its route
        ("held", "?"),  # by a body, a line or right of way
        ("hurries", "?"),  # to go before another agent
    ],
    align=True,
)


def blank_agents(count: int) -> np.ndarray:
    agents = np.zeros(count, AGENT)
    agents["last_step"] = agents["alive_until"] = -1
    agents["limit_share"] = 1.0
    agents["halt_m"] = agents["yield_mps2"] = np.inf
    agents["stopped_for_m"] = agents["cuts_in_to_m"] = -np.inf
    return agents


def pose_of(agent: Record) -> np.ndarray:
    return np.array([agent["x"], agent["y"], agent["heading"]])


@kernel
def box_of(agent: Record) -> Box:
    return agent.x, agent.y, agent.heading, agent.length_m, agent.width_m


@kernel
def has_route(agent: Record) -> bool:
    return agent.route_stop > agent.route_first
