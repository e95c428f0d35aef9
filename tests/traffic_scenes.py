"""Small maps and scenes for the traffic tests."""

import itertools
import math

import numpy as np

from hardmile.engine.scene.constraints import Constraint, Lifecycle, RolloutRequest, Spawn
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S
from hardmile.engine.scene.geometry import box_at, box_separation, transform
from hardmile.engine.scene.paths import make_path
from hardmile.engine.scene.road_map import Lane, Light, Lights, RoadMap, Sign
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.traffic import RuleTraffic

RULES = RuleTraffic()
LANE_M = 3.5
LIMIT_MPS = 12.0
JUNCTION_M = 11.0  # from the middle of the crossroads to each stop line
ARM_M = 120.0


def lane(name, points, **fields):
    path = make_path(np.asarray(points, float))
    left = 0.5 * LANE_M * np.column_stack([-np.sin(path[:, 2]), np.cos(path[:, 2])])
    line = path[:, :2]
    return Lane(name, line, line + left, line - left, speed_limit_mps=LIMIT_MPS, **fields)


def rectangle(x0, y0, x1, y1):
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float)


def avenue():
    """Eastbound lanes at y = 0 and 3.5, westbound at 7 and 10.5, and a kerb strip at y = -3."""
    lanes = [
        lane("slow", [(0, 0), (400, 0)], left_neighbor="fast"),
        lane("fast", [(0, 3.5), (400, 3.5)], right_neighbor="slow"),
        lane("back_fast", [(400, 7), (0, 7)], right_neighbor="back_slow"),
        lane("back_slow", [(400, 10.5), (0, 10.5)], left_neighbor="back_fast"),
    ]
    return RoadMap.from_lanes(lanes, [rectangle(-10, -4.5, 410, 13)])


def divided_road():
    """The opposite carriageway is on the right, as where traffic keeps left."""
    lanes = [lane("out", [(0, 0), (400, 0)]), lane("back", [(400, -10), (0, -10)])]
    return RoadMap.from_lanes(lanes, [rectangle(-10, -14, 410, 3)])


def bend():
    angles = np.linspace(0, math.pi / 2, 40)
    curve = np.column_stack([60 + 20 * np.sin(angles), 20 - 20 * np.cos(angles)])
    return RoadMap.from_lanes([lane("bend", [(0, 0), *curve, (80, 200)])], [rectangle(-10, -5, 90, 210)])


def merge():
    ramp = [(x, -12 * (0.5 + 0.5 * math.cos(math.pi * (x - 100) / 50))) for x in range(100, 151)]
    lanes = [
        lane("main", [(0, 0), (150, 0)], successors=["joined"]),
        lane("slip", [(0, -12), (100, -12)], successors=["ramp"]),
        lane("ramp", ramp, successors=["joined"], sign=Sign.YIELD),
        lane("joined", [(150, 0), (260, 0)]),
    ]
    return RoadMap.from_lanes(lanes, [rectangle(-10, -16, 270, 4)])


def on_arm(arm, points):
    """Arm 0 comes from the west, and each next one is a quarter turn to the left."""
    return transform(np.array([0.0, 0.0, arm * math.pi / 2]), np.asarray(points, float))


def crossroads(signs=(Sign.NONE,) * 4):
    half, angles = 0.5 * LANE_M, np.linspace(0, math.pi / 2, 20)

    def turn(radius_m):
        return np.column_stack(
            [-JUNCTION_M + abs(radius_m) * np.sin(angles), -half + radius_m * (1 - np.cos(angles))]
        )

    ways = {
        "straight": ([(-JUNCTION_M, -half), (JUNCTION_M, -half)], 2),
        "left": (turn(JUNCTION_M + half), 3),
        "right": (turn(half - JUNCTION_M), 1),
    }
    lanes = []
    for arm in range(4):
        onward = [f"{way}{arm}" for way in ways]
        lanes.append(
            lane(f"in{arm}", on_arm(arm, [(-ARM_M, -half), (-JUNCTION_M, -half)]), successors=onward)
        )
        lanes.append(lane(f"out{arm}", on_arm(arm, [(-JUNCTION_M, half), (-ARM_M, half)])))
        for way, (points, arms_on) in ways.items():
            fields = {
                "successors": [f"out{(arm + arms_on) % 4}"],
                "in_intersection": True,
                "sign": signs[arm],
            }
            lanes.append(lane(f"{way}{arm}", on_arm(arm, points), **fields))
    box = rectangle(-JUNCTION_M, -JUNCTION_M, JUNCTION_M, JUNCTION_M)
    return RoadMap.from_lanes(
        lanes, [rectangle(-ARM_M, -4, ARM_M, 4), rectangle(-4, -ARM_M, 4, ARM_M)], [box]
    )


def approach(arm, distance_m):
    """The pose that far before an arm's stop line."""
    return tuple(on_arm(arm, [(-JUNCTION_M - distance_m, -0.5 * LANE_M, 0.0)])[0])


def signals(road, steps, green_steps=120):
    """Arms 0 and 2 start on red."""
    cycle = [Light.GREEN] * green_steps + [Light.YELLOW] * 30 + [Light.RED] * (green_steps + 70)
    lit = np.flatnonzero(road.in_intersection)
    shifts = [0 if int(road.lane_ids[index][-1]) % 2 else len(cycle) // 2 for index in lit]
    return Lights(lit, np.array([np.resize(np.roll(cycle, shift), steps) for shift in shifts], np.uint8))


def scene_of(road, agents, steps=110, lights=None):
    """`agents` maps ids to a pose, a steady speed, and perhaps a category; the first is the ego."""
    times_s = STEP_S * np.arange(steps)
    poses, velocities, categories = [], [], []
    for (x, y, heading), speed, *category in agents.values():
        vx, vy = speed * math.cos(heading), speed * math.sin(heading)
        poses.append(np.column_stack([x + vx * times_s, y + vy * times_s, np.full(steps, heading)]))
        velocities.append(np.tile([vx, vy], (steps, 1)))
        categories.append(category[0] if category else Category.VEHICLE)
    tracks = Tracks(
        tuple(agents),
        np.array(categories, np.uint8),
        np.array([TYPICAL_SIZE_M[category] for category in categories]),
        np.array(poses),
        np.array(velocities),
        np.ones((len(agents), steps), bool),
    )
    return Scene("test", "test", "test", tracks, 0, road, lights or Lights())


def enter(name, start_s, pose, speed_mps, category=Category.VEHICLE):
    spawn = Spawn(category, pose, speed_mps, TYPICAL_SIZE_M[category])
    return Constraint(name, start_s, start_s, Lifecycle.ENTER, spawn=spawn)


def start(scene, *constraints, model=RULES, seed=0):
    return model.start(scene, [RolloutRequest(0, HISTORY_STEPS, constraints, seed)])


def roll(scene, *constraints, steps=100, **how):
    rollout = start(scene, *constraints, **how)
    rollout.step(steps)
    assert rollout.refusals == [None]
    return rollout.tracks(0)


def assert_same(one, other):
    for name in ("poses", "velocities", "valid"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name))


def states(tracks, agent):
    return np.column_stack([tracks.poses[agent], tracks.speeds(agent)])


def collisions(tracks):
    """Pairs of ids with their first step of contact, found the slow and obvious way."""
    found = []
    for a, b in itertools.combinations(range(len(tracks)), 2):
        near = np.linalg.norm(tracks.poses[a, :, :2] - tracks.poses[b, :, :2], axis=1) < 7.0
        for step in np.flatnonzero(near & tracks.valid[a] & tracks.valid[b]):
            if box_separation(*(box_at(tracks.poses, tracks.sizes_m, agent, step) for agent in (a, b))) <= 0:
                found.append((tracks.ids[a], tracks.ids[b], int(step)))
                break
    return found


def assert_drives_smoothly(tracks, agent):
    poses, speeds = tracks.poses[agent, tracks.valid[agent]], tracks.speeds(agent)[tracks.valid[agent]]
    moves, headings = np.diff(poses[:, :2], axis=0), np.unwrap(poses[:, 2])
    middle = 0.5 * (headings[1:] + headings[:-1])
    forward_m = moves[:, 0] * np.cos(middle) + moves[:, 1] * np.sin(middle)
    sideways_m = moves[:, 1] * np.cos(middle) - moves[:, 0] * np.sin(middle)
    accelerations = np.diff(speeds) / STEP_S
    assert np.abs(forward_m / STEP_S - 0.5 * (speeds[1:] + speeds[:-1])).max() < 0.15
    assert (np.abs(sideways_m) <= 0.13 * forward_m + 1e-6).all()
    assert (np.abs(np.diff(headings)) <= forward_m / 3.8 + 1e-6).all()
    assert np.abs(np.diff(headings) / STEP_S * speeds[1:]).max() < 3.6
    assert -8.0 - 1e-9 <= accelerations.min() <= accelerations.max() < 3.0
    assert np.abs(np.diff(accelerations)).max() / STEP_S < 20.0
