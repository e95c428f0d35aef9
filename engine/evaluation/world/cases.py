"""One clip, one vehicle in it, and the edits to ask for. They depend on the scene alone, not on a model."""

from dataclasses import dataclass, replace

import numpy as np

from hardmile.engine.rendering import LayoutSceneRenderer
from hardmile.engine.scene.geometry import agents_touch, center_from_rear_axle, transform
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.tracks import Category
from hardmile.engine.world_model.controls import draw_layout
from hardmile.engine.world_model.script import Script, chained, steps_along

from .rectangles import overlaps

EDITS = ("unedited", "moved", "reference", "action")

_MOVE_M = 3.0
_TURN_RAD = 0.2
# The side that the ego steers to, and its last speed over the log's.
_ACTIONS = ((1, 0.5), (-1, 1.4), (1, 1.4), (-1, 0.5))
_SPEEDS_MPS = (3.0, 15.0)  # any faster, and the odometry takes one dash of a lane line for the next
_CLEARANCE_M = 2.5
_LEAST_HEIGHT = 0.1  # of the picture's
_LEAST_UNHIDDEN = 0.75  # of the vehicle's rectangle
_MOST_OVERLAP = 0.3  # of the moved box with the unmoved one
_LEAST_LATE_FRAMES = 2


@dataclass(frozen=True, eq=False)
class Request:
    """A script for each of `EDITS`."""

    scripts: dict[str, Script]
    vehicle: int
    shown: np.ndarray  # the frames after the first that show it well in every script
    late: np.ndarray  # those of them in which the move is complete


def request_for(
    script: Script, stage: LayoutSceneRenderer, road: RoadMap, seconds: float, number: int
) -> Request | None:
    """None if the ego is too slow or fast, or no vehicle can be moved in plain view of the one camera."""
    path, agents = script.world_from_ego, script.agents
    speed_mps = np.linalg.norm(np.diff(path[:, :2], axis=0), axis=1).sum() / seconds
    if not _SPEEDS_MPS[0] <= speed_mps <= _SPEEDS_MPS[1]:
        return None
    steered = replace(script, world_from_ego=_steered(path, *_ACTIONS[number % len(_ACTIONS)]))
    if not _ego_is_clear(steered):
        return None
    frames = np.arange(len(path))
    for vehicle in np.flatnonzero(
        (agents.categories == Category.VEHICLE) & agents.valid.any(axis=1)
    ).tolist():
        if not (framed := in_view(script, vehicle) & (frames > 0)).any():
            continue
        framed &= in_view(steered, vehicle)
        for side in (1, -1) if number % 2 else (-1, 1):
            moved = _moved(script, vehicle, side * _MOVE_M)
            apart = overlaps(moved.rectangles(vehicle)[0], script.rectangles(vehicle)[0]) < _MOST_OVERLAP
            shown, late = framed & in_view(moved, vehicle), apart & (2 * frames >= frames[-1])
            if (shown & late).sum() < _LEAST_LATE_FRAMES or not _fits(moved, vehicle, road):
                continue
            for each in (script, moved, steered):
                shown &= _unhidden(each, stage, vehicle)
            if (shown & late).sum() >= _LEAST_LATE_FRAMES:
                scripts = dict(zip(EDITS, (script, moved, script, steered), strict=True))
                return Request(scripts, vehicle, frames[shown], frames[shown & late])
    return None


def _steered(path: np.ndarray, side: int, pace: float) -> np.ndarray:
    """The same first pose, then each step lengthened or shortened, and turned as a car turns."""
    steps = steps_along(path)
    steps[:, :2] *= np.linspace(1.0, pace, len(path))[1:, None]
    half_turn = np.array([0.0, 0.0, side * _TURN_RAD / len(steps) / 2])
    return chained(path[0], transform(half_turn, steps) + half_turn)


def _moved(script: Script, vehicle: int, left_m: float) -> Script:
    """It starts where it was, so the first frame stays true, and has slid aside by the middle frame."""
    poses, heading = script.agents.poses.copy(), script.world_from_ego[0, 2]
    share = np.linspace(0.0, 2.0, poses.shape[1]).clip(max=1) * script.agents.valid[vehicle]
    poses[vehicle, :, :2] += left_m * share[:, None] * (-np.sin(heading), np.cos(heading))
    return replace(script, agents=replace(script.agents, poses=poses))


def _ego_is_clear(script: Script) -> bool:
    apart = script.agents.poses[..., :2] - center_from_rear_axle(script.world_from_ego)[:, :2]
    return not (script.agents.valid & (np.linalg.norm(apart, axis=2) < _CLEARANCE_M)).any()


def _fits(script: Script, vehicle: int, road: RoadMap) -> bool:
    """On the road, and touching no other body."""
    agents = script.agents
    places = agents.poses[vehicle, agents.valid[vehicle], :2]
    if len(road.lane_ids) and not road.on_road(places).all():
        return False
    return not any(
        other != vehicle and agents_touch(agents.poses, agents.sizes_m, vehicle, other, frame)
        for other, frame in np.argwhere(agents.valid & agents.valid[vehicle]).tolist()
    )


def in_view(script: Script, vehicle: int) -> np.ndarray:
    """(F,): its box is whole in the picture, and large enough to measure."""
    (_, _, height, width), (left, top, right, bottom) = script.shape, script.rectangles(vehicle)[0].T
    return (left > 0) & (right < width) & (bottom < height) & (bottom - top >= _LEAST_HEIGHT * height)


def _unhidden(script: Script, stage: LayoutSceneRenderer, vehicle: int) -> np.ndarray:
    nearest = draw_layout(stage, script, with_map=False).agents[0]
    return np.array(
        [
            right > 0 and (own[top:bottom, left:right] == vehicle).mean() >= _LEAST_UNHIDDEN
            for own, (left, top, right, bottom) in zip(nearest, script.rectangles(vehicle)[0], strict=True)
        ]
    )
