"""The moments of a log at which a planner is tried."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.conventions import HISTORY_STEPS, PLAN_STEPS, POSE_STRIDE, SNAPSHOT_STEPS, STEP_S
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.scene.route import Route, find_route
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.snapshot import NOW, Snapshot, as_stored, take_snapshot
from hardmile.engine.scene.tracks import Category, Tracks

_LEAST_TRAVEL_M = 4.0


@dataclass(frozen=True, order=True)
class Window:
    ego: int  # the track that stands in as ego
    step: int  # the present

    @property
    def first_step(self) -> int:
        return self.step - HISTORY_STEPS


def tracked_windows(scene: Scene, stand_ins: bool) -> Iterator[Window]:
    """Keyframes with the vehicle tracked from -1.5 s to +5 s. A stand-in must also move, or it is parked."""
    tracks = scene.tracks
    egos = np.flatnonzero(tracks.categories == Category.VEHICLE).tolist() if stand_ins else [scene.ego]
    firsts = np.arange(0, tracks.steps - SNAPSHOT_STEPS + 1, POSE_STRIDE)
    for ego in egos:
        seen = np.concatenate([[0], np.cumsum(tracks.valid[ego])])
        steps = firsts[seen[firsts + SNAPSHOT_STEPS] - seen[firsts] == SNAPSHOT_STEPS] + HISTORY_STEPS
        travel = tracks.poses[ego, steps + PLAN_STEPS, :2] - tracks.poses[ego, steps, :2]
        moves = (np.hypot(*travel.T) > _LEAST_TRAVEL_M) | (ego == scene.ego)
        yield from (Window(ego, step) for step in steps[moves].tolist())


def poses_from(tracks: Tracks, agent: int, step: int) -> np.ndarray:
    """An agent's poses from a step until its track first breaks."""
    unbroken = np.argmin(np.append(tracks.valid[agent, step:], False))
    return tracks.poses[agent, step : step + unbroken]


def past_speed_mps(tracks: Tracks, agent: int, step: int) -> float:
    moved = tracks.poses[agent, step, :2] - tracks.poses[agent, step - POSE_STRIDE, :2]
    return float(np.hypot(*moved)) / (POSE_STRIDE * STEP_S)


def driven_route(scene: Scene, tracks: Tracks, ego: int, step: int) -> Route | None:
    """The route that the ego goes on to take in `tracks`; None if it is not on a lane."""
    return find_route(scene.lanes, poses_from(tracks, ego, step), past_speed_mps(tracks, ego, step))


def driven_plan(tracks: Tracks, ego: int) -> np.ndarray:
    """(8, 3): what the ego does in a snapshot's 66 steps of tracks, as a plan."""
    axle = rear_axle_from_center(tracks.poses[ego, NOW : NOW + PLAN_STEPS + 1 : POSE_STRIDE])
    return as_stored(transform(invert(axle[0]), axle[1:]))


def logged_snapshot(scene: Scene, window: Window) -> tuple[Snapshot, np.ndarray] | None:
    """The window as logged, and the human's plan; None if the ego is not on a lane."""
    route = driven_route(scene, scene.tracks, window.ego, window.step)
    if route is None:
        return None
    tracks = scene.tracks.during(window.first_step, SNAPSHOT_STEPS)
    return take_snapshot(scene, window.step, tracks, window.ego, route), driven_plan(tracks, window.ego)
