"""Small scenes with known geometry: a road along x, with two lanes east and one west."""

import numpy as np

from hardmile.engine.editing.diagnosis import Diagnosis, Failure
from hardmile.engine.editing.simulation import Attempt, simulate
from hardmile.engine.editing.surroundings import Surroundings
from hardmile.engine.editing.unit import Edit, Seed
from hardmile.engine.editing.windows import Window
from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, Spawn
from hardmile.engine.scene.conventions import EGO_HEIGHT_M, EGO_LENGTH_M, EGO_WIDTH_M
from hardmile.engine.scene.road_map import Lane, Lights, RoadMap
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.traffic import RuleTraffic

STEPS = 111
WINDOW = Window(ego=0, step=15)
CUTS_M = (-100.0, 40.0, 60.0, 300.0)


def road(lanes_east=2, limit_mps=14.0):
    """The ego's lane is on y = 0, and its second piece, lane 1, starts at x = 40."""
    lanes = []
    for row in range(lanes_east + 1):
        y, east = 3.5 * row, row < lanes_east
        cuts, side = (CUTS_M, 1.75) if east else (CUTS_M[::-1], -1.75)
        for piece in range(3):
            line = np.array([[cuts[piece], y], [cuts[piece + 1], y]])
            lanes.append(
                Lane(
                    f"{row}-{piece}",
                    line,
                    line + np.array([0, side]),
                    line - np.array([0, side]),
                    [f"{row}-{piece + 1}"],
                    left_neighbor=f"{row + 1}-{piece}" if row + 1 < lanes_east else None,
                    right_neighbor=f"{row - 1}-{piece}" if east else None,
                    speed_limit_mps=limit_mps,
                )
            )
    top = 3.5 * lanes_east + 1.9
    return RoadMap.from_lanes(lanes, [np.array([[-100, -1.9], [300, -1.9], [300, top], [-100, top]])])


def mover(x, y, speed_mps, heading=0.0, acceleration_mps2=0.0, category=Category.VEHICLE):
    """An agent that is at (x, y) at the window's present, and changes speed from then on."""
    times_s = (np.arange(STEPS) - WINDOW.step) / 10
    speeds = np.maximum(speed_mps + acceleration_mps2 * np.maximum(times_s, 0), 0)
    along = np.concatenate([[0], np.cumsum(speeds[1:] + speeds[:-1]) / 20])
    along -= along[WINDOW.step]
    direction = np.array([np.cos(heading), np.sin(heading)])
    poses = np.column_stack([np.array([x, y]) + np.outer(along, direction), np.full(STEPS, heading)])
    return category, poses, np.outer(speeds, direction)


def scene_of(ego, road_map=None, lights=None, **others):
    categories, poses, velocities = zip(ego, *others.values(), strict=True)
    sizes = [(EGO_LENGTH_M, EGO_WIDTH_M, EGO_HEIGHT_M), *(TYPICAL_SIZE_M[c] for c in categories[1:])]
    tracks = Tracks(
        ("ego", *others),
        np.array(categories, np.uint8),
        np.array(sizes),
        np.array(poses),
        np.array(velocities),
        np.ones((len(poses), STEPS), bool),
    )
    return Scene("road", "test", "road", tracks, 0, road_map or road(), lights or Lights())


def around(scene, kind=Failure.COLLISION, culprit=""):
    return Surroundings(scene, Seed(WINDOW, Diagnosis(kind, culprit)))


def enter(name, x, y, speed_mps, heading=0.0, start_s=-1.5, category=Category.VEHICLE):
    spawn = Spawn(category, (x, y, heading), speed_mps, TYPICAL_SIZE_M[category])
    return Constraint(name, start_s, start_s, lifecycle=Lifecycle.ENTER, spawn=spawn)


def standing(name, x, y=0.0):
    return enter(name, x, y, 0.0), Constraint(name, -1.5, 14.0, action=MetaAction.STATIONARY)


def outcome_of(scene, *constraints):
    return simulate(scene, RuleTraffic(), [Attempt(around(scene), Edit("test", constraints), seed=0)])[0]
