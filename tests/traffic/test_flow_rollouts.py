"""BehaviorFlow with its bundled weights. It samples, so behaviour is counted over seeds."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from traffic_scenes import (
    approach,
    assert_same,
    avenue,
    collisions,
    crossroads,
    enter,
    roll,
    scene_of,
    signals,
    start,
    states,
)

from hardmile.engine.evaluation.controllability import force
from hardmile.engine.evaluation.measuring import LEAST_CASES
from hardmile.engine.evaluation.staging import U_TURNS, staged_u_turns
from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, RolloutRequest, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.tracks import Category
from hardmile.engine.town import LAYOUTS, make_town_scene
from hardmile.engine.traffic import label_meta_actions
from hardmile.engine.traffic.flow.layers import HistoryAttention

SEEDS = 10
MOST = 8
FAR_EGO = {"ego": ((390.0, -3.2, 0.0), 0.0)}
STOPPED = {"stopped": ((65, 0, 0), 0.0)}
SETTINGS = {
    MetaAction.STATIONARY: (avenue, (20, 0, 0), 6, {}),
    MetaAction.LANE_CHANGE_LEFT: (avenue, (20, 0, 0), 5, {}),
    MetaAction.LANE_CHANGE_RIGHT: (avenue, (20, 3.5, 0), 5, {}),
    MetaAction.TURN_LEFT: (crossroads, approach(0, 40), 14, {}),
    MetaAction.TURN_RIGHT: (crossroads, approach(0, 40), 14, {}),
    MetaAction.BYPASS_LEFT: (avenue, (20, 0, 0), 10, STOPPED),
    MetaAction.BYPASS_RIGHT: (avenue, (20, 3.5, 0), 10, {"stopped": ((65, 3.5, 0), 0.0)}),
    MetaAction.KEEP_STRAIGHT: (crossroads, approach(0, 30), 8, {}),
}


def rolls(flow, scene, *constraints, steps=100):
    rollout = flow.start(scene, [RolloutRequest(0, 15, constraints, seed) for seed in range(SEEDS)])
    rollout.step(steps)
    assert rollout.refusals == [None] * SEEDS
    return [rollout.tracks(row) for row in range(SEEDS)]


@pytest.mark.parametrize("action", SETTINGS, ids=lambda action: action.name)
def test_a_forced_action_reads_back(flow, action):
    road, pose, span_s, others = SETTINGS[action]
    scene, done = scene_of(road(), FAR_EGO | {"car": (pose, 8.0)} | others, 170), 0
    for tracks in rolls(flow, scene, Constraint("car", 0, span_s, action=action), steps=15 + 10 * span_s):
        read = set(label_meta_actions(scene.lanes, tracks, 1)[15:].tolist())
        only = read <= {action, MetaAction.KEEP_STRAIGHT, MetaAction.STATIONARY}
        done += (
            action in read and only and scene.map.on_road(tracks.poses[1]).all() and not collisions(tracks)
        )
    assert done >= MOST


@pytest.mark.parametrize("action", U_TURNS, ids=lambda action: action.name)
def test_a_forced_u_turn_reads_back(flow, action):
    cases, index = [], 0
    while len(cases) < LEAST_CASES:
        crossroads_scene = make_town_scene(2, index * len(LAYOUTS))  # the others seldom have U-turn lanes
        cases, index = cases + staged_u_turns(crossroads_scene, [action]), index + 1
    outcomes = [counts["realised"] for seed in range(2) for _, counts in force(flow, cases, seed)]
    assert np.mean(outcomes) >= 0.75


@pytest.mark.parametrize("action", [MetaAction(value) for value in (0, 3, 4, 5, 6)], ids=lambda a: a.name)
def test_a_pedestrians_action_reads_back(flow, action):
    scene = scene_of(avenue(), FAR_EGO | {"walker": ((50, -9, 0), 1.3, Category.PEDESTRIAN)})
    rollouts = rolls(flow, scene, Constraint("walker", 0, 6, action=action))
    assert sum(action in label_meta_actions(scene.lanes, tracks, 1)[15:76] for tracks in rollouts) >= MOST


def test_a_hard_brake_has_its_rate_and_the_queue_behind_survives_it(flow):
    queue = {name: ((x, 0, 0), 11.0) for name, x in [("ego", 22), ("car", 42), ("last", 2)]}
    brake = Constraint("car", 0, 4, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=6)
    rollouts = rolls(flow, scene_of(avenue(), queue), brake)
    assert all(np.diff(tracks.speeds(1)).min() / STEP_S == pytest.approx(-6, abs=1.5) for tracks in rollouts)
    assert sum(tracks.speeds(0).min() < 3 and not collisions(tracks) for tracks in rollouts) >= MOST


def test_a_car_stops_at_a_red_light_that_its_log_runs(flow):
    road = crossroads()
    scene = scene_of(road, {"ego": (approach(0, 60), 9.0)}, lights=signals(road, 110))
    assert sum(tracks.poses[0, -1, 0] < -12 for tracks in rolls(flow, scene)) >= MOST


def test_the_past_is_the_log_and_the_future_is_sampled(flow):
    scene = make_town_scene(2, 0)
    one, again, other = (roll(scene, model=flow, seed=seed) for seed in (0, 0, 1))
    assert_same(one, again)
    assert_same(one.during(0, 16), scene.tracks.during(0, 16))
    assert (one.poses[:, -1] != other.poses[:, -1]).any(axis=1).sum() > 3


def test_cached_decoding_equals_reading_the_whole_past_again(flow, monkeypatch):
    scene = scene_of(avenue(), {name: ((x, 0, 0), 9.0) for name, x in [("ego", 20), ("car", 45)]}, 400)
    brake = Constraint("car", 0, 3, speed=SpeedIntent.HARD_BRAKE)
    cached = roll(scene, brake, model=flow, steps=150)
    seen, forward = {}, HistoryAttention.forward

    def uncached(layer, x, known, cache):
        seen[layer] = frames = torch.cat([seen.get(layer, x[:, :0]), x], dim=1)
        out, new = forward(layer, frames, torch.arange(frames.shape[1]).expand(len(x), -1), None)
        torch.testing.assert_close(out[:, -1:], forward(layer, x, known, cache)[0], atol=1e-4, rtol=1e-4)
        return out[:, -1:], new[:, -1:]

    monkeypatch.setattr(HistoryAttention, "forward", uncached)
    assert_same(roll(scene, brake, model=flow, steps=150), cached)
    assert [frames.shape[1] for frames in seen.values()] == [27]


@settings(max_examples=8)
@given(x=st.floats(-1e6, 1e6), y=st.floats(-1e6, 1e6), heading=st.floats(-math.pi, math.pi))
def test_nothing_depends_on_the_world_frame(flow, x, y, heading):
    scene, frame = make_town_scene(2, 1), np.array([x, y, heading])
    moved = replace(scene, tracks=scene.tracks.transformed(frame), map=scene.map.transformed(frame))
    here, there = (roll(each, model=flow, steps=45) for each in (scene, moved))
    np.testing.assert_array_equal(here.valid, there.valid)
    np.testing.assert_allclose(
        here.transformed(frame).poses[..., :2], there.poses[..., :2], atol=0.01, rtol=0
    )


def test_driven_motion_is_smooth_and_reachable_at_10_hz(flow):
    scene = make_town_scene(2, 2)
    tracks = roll(replace(scene, tracks=scene.tracks.during(0, 16)), model=flow, steps=215).during(15, 201)
    both = tracks.valid[:, 1:] & tracks.valid[:, :-1]
    both[:, 0] = False  # a logged velocity may differ from the heading
    moves = np.diff(tracks.poses[..., :2], axis=1)
    explained = 0.5 * STEP_S * (tracks.velocities[:, 1:] + tracks.velocities[:, :-1])
    assert np.linalg.norm(moves - explained, axis=2)[both].max() < 0.05
    accelerations = np.diff(np.linalg.norm(tracks.velocities, axis=2))[both] / STEP_S
    assert -8.001 < accelerations.min() < 0 < accelerations.max() < 4.001
    turned = np.abs(np.diff(np.unwrap(tracks.poses[..., 2])))
    vehicles = both & (tracks.categories == Category.VEHICLE)[:, None]
    assert (turned <= 0.2501 * np.linalg.norm(moves, axis=2) + 1e-9)[vehicles].all()


def test_past_the_logs_end_agents_come_and_go_for_good(flow):
    scene = make_town_scene(2, 0)
    tracks = roll(scene, model=flow, steps=600)
    logged = len(scene.tracks)
    assert tracks.ids[logged] == "entered_1" and not tracks.valid[logged:, : scene.tracks.steps].any()
    assert (tracks.valid[:, scene.tracks.steps] & ~tracks.valid[:, -1]).any()
    assert np.diff(tracks.valid[logged:], prepend=False, append=False).sum(axis=1).max() == 2


def test_inserted_agents_appear_where_and_when_they_are_told(flow):
    tracks = roll(
        scene_of(avenue(), FAR_EGO),
        enter("held", 1.2, (20, 0, 0), 0),
        Constraint("held", 1.2, 5, action=MetaAction.STATIONARY),
        enter("cone", -1.5, (200, 3.5, 0), 0, Category.TRAFFIC_CONE),
        enter("leaving", 0, (30, 7, math.pi), 10),
        Constraint("cone", 3.3, 3.3, Lifecycle.EXIT),
        model=flow,
    )
    assert tracks.ids == ("ego", "held", "cone", "leaving")
    assert tracks.valid.argmax(axis=1).tolist() == [0, 27, 0, 15]
    assert tracks.poses[1, 27:65, :2] == pytest.approx(np.tile([20, 0], (38, 1)), abs=0.2)
    assert tracks.valid[2].sum() == 48 and (tracks.poses[2, :48] == (200, 3.5, 0)).all()
    assert not tracks.valid[3, -1] and tracks.poses[3, tracks.valid[3], 0].min() > -1


def test_a_planner_drives_the_ego_step_by_step_and_hands_it_back(flow):
    scene = scene_of(avenue(), {"ego": ((30, 0, 0), 10.0), "follower": ((10, 0, 0), 10.0)})
    pins = states(scene.tracks, 0)[None, 1:39] + (0, 0.4, 0, 0)
    at_once, stepwise = start(scene, model=flow), start(scene, model=flow)
    at_once.step(38, pins)
    for step in range(38):
        stepwise.step(1, pins[:, step : step + 1])
    for rollout in (at_once, stepwise):
        rollout.step(40)
    tracks = stepwise.tracks(0)
    assert_same(tracks, at_once.tracks(0))
    assert np.abs(np.diff(tracks.speeds(0))).max() < 0.4 and tracks.poses[0, -1, 0] > 90


def test_a_scene_without_lanes_rolls(flow):
    scene = scene_of(RoadMap.from_lanes([], []), {"ego": ((0, 0, 0), 8.0)}, 20)
    assert roll(scene, model=flow).valid[0].all()


def test_a_reversing_car_slows_to_rest_when_its_log_ends(flow):
    scene = scene_of(avenue(), FAR_EGO | {"car": ((360, 3.5, math.pi), -5.5)}, 40)
    speeds = roll(scene, Constraint("car", 0, 9, Lifecycle.ALIVE), model=flow).speeds(1)
    assert speeds.min() < 0.3 and np.abs(np.diff(speeds)).max() <= 0.4
