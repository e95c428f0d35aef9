"""Makes one drill: casts it, coaches its traffic, and then roughens the result into a log."""

from dataclasses import replace

from hardmile.engine.scene.constraints import Constraint, Lifecycle
from hardmile.engine.scene.conventions import STEP_S, keyed_rng
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.scene import Scene
from hardmile.engine.town import layouts
from hardmile.engine.town.drivers import EGO
from hardmile.engine.town.kerbside import parked_cars
from hardmile.engine.town.logs import place_in_world, starting_tracks
from hardmile.engine.town.timing import LOG_STEPS, ROLLOUT_S, ROLLOUT_STEPS, WARM_UP_STEPS, constraint

from .cast import DrillDrivers, obstacles, off_lane_traffic
from .clutter import kerb_rows, with_clutter
from .coach import Coach
from .contacts import without_contacts
from .live import LiveTraffic
from .map_flaws import flawed
from .tracker import observed
from .wander import wandering

_LAYOUT_SHARES = {
    layouts.boulevard: 0.33,
    layouts.signalled_crossroads: 0.14,
    layouts.stop_crossroads: 0.12,
    layouts.priority_t_junction: 0.11,
    layouts.city_blocks: 0.12,
    layouts.winding_street: 0.06,
    layouts.lane_drop: 0.06,
    layouts.highway_ramps: 0.03,
    layouts.roundabout: 0.03,
}
_LEFT_HAND_SHARE = 0.35
_TRACKED_SHARE = 0.45


def make_drill(seed: int, index: int) -> tuple[Scene, tuple[Constraint, ...]]:
    """20 s of eventful driving, and the constraints behind it. Their `steps` are the scene's own."""
    rng, name = keyed_rng("drill", seed, index), f"drill-{seed}-{index:05d}"
    layout = list(_LAYOUT_SHARES)[rng.choice(len(_LAYOUT_SHARES), p=list(_LAYOUT_SHARES.values()))]
    town = layout(rng).place(place_in_world(rng), rng.random() < _LEFT_HAND_SHARE)
    lanes, lights = LaneGraph(town.map), town.lights(ROLLOUT_STEPS)
    drivers = DrillDrivers(rng, town, lanes)
    standing = parked_cars(rng, town) | obstacles(rng, lanes, drivers)
    start = Scene(name, "town", name, starting_tracks(drivers.all[0].spawn, standing), 0, town.map, lights)
    cast = [constraint(EGO, 0.0, ROLLOUT_S, lifecycle=Lifecycle.ALIVE), *drivers.entries()]
    cast += off_lane_traffic(rng, town, lanes, lights, drivers)
    traffic = LiveTraffic(start, cast)
    Coach(rng, traffic, lanes).run()

    tracks = traffic.tracks().during(WARM_UP_STEPS, LOG_STEPS)
    rows = kerb_rows(rng, town, lanes, tracks)
    tracks = without_contacts(wandering(rng, tracks, rows))
    tracks = with_clutter(rng, town, tracks, rows)
    scene = flawed(rng, town, replace(start, tracks=tracks, lights=lights.during(WARM_UP_STEPS, LOG_STEPS)))
    severity = rng.random() if rng.random() < _TRACKED_SHARE else None
    tracks, constraints = observed(rng, scene.tracks, [_after_warm_up(c) for c in traffic.accepted], severity)
    return replace(scene, tracks=tracks), constraints


def _after_warm_up(asked: Constraint) -> Constraint:
    start_s, end_s = (round(s - WARM_UP_STEPS * STEP_S, 1) for s in (asked.start_s, asked.end_s))
    return replace(asked, start_s=start_s, end_s=end_s)
