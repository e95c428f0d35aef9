import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traffic_scenes import (
    LIMIT_MPS,
    RULES,
    approach,
    assert_drives_smoothly,
    avenue,
    collisions,
    crossroads,
    divided_road,
    enter,
    roll,
    scene_of,
    start,
)

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, SpeedIntent
from hardmile.engine.scene.tracks import Category
from hardmile.engine.traffic import label_meta_actions

FAR_EGO = {"ego": ((390.0, -3.2, 0.0), 0.0)}
SETTINGS = {
    MetaAction.STATIONARY: (avenue, (20, 0, 0), 6),
    MetaAction.LANE_CHANGE_LEFT: (avenue, (20, 0, 0), 4),
    MetaAction.LANE_CHANGE_RIGHT: (avenue, (20, 3.5, 0), 4),
    MetaAction.TURN_LEFT: (crossroads, approach(0, 40), 14),
    MetaAction.TURN_RIGHT: (crossroads, approach(0, 40), 14),
    MetaAction.U_TURN_LEFT: (avenue, (60, 0, 0), 11),
    MetaAction.U_TURN_RIGHT: (divided_road, (60, 0, 0), 11),
    MetaAction.BYPASS_LEFT: (avenue, (20, 0, 0), 7),
    MetaAction.BYPASS_RIGHT: (avenue, (20, 3.5, 0), 7),
    MetaAction.KEEP_STRAIGHT: (crossroads, approach(0, 30), 8),
}


@pytest.mark.parametrize("action", MetaAction, ids=lambda action: action.name)
@given(speed=st.just(0.0) | st.floats(1.0, LIMIT_MPS))
def test_a_forced_action_is_driven_smoothly_on_the_road_and_reads_back(action, speed):
    road, pose, span_s = SETTINGS[action]
    scene = scene_of(road(), FAR_EGO | {"car": (pose, speed)}, 170)
    tracks = roll(scene, Constraint("car", 0, span_s, action=action), steps=15 + 10 * span_s)
    read = set(label_meta_actions(scene.lanes, tracks, 1)[15:].tolist())
    assert action in read
    assert read <= {action, MetaAction.KEEP_STRAIGHT, MetaAction.STATIONARY}
    assert scene.map.on_road(tracks.poses[1]).all()
    assert_drives_smoothly(tracks, 1)


def test_a_cut_in_does_not_wait_and_the_follower_brakes_only_once_it_shows():
    scene = scene_of(avenue(), {"ego": ((20, 0, 0), 11.0), "car": ((33, 3.5, 0), 8.0)})
    tracks = roll(scene, Constraint("car", 0, 3, action=MetaAction.LANE_CHANGE_RIGHT))
    assert abs(tracks.poses[1, 46, 1]) < 0.1
    assert tracks.speeds(0)[:20].min() == 11.0
    assert tracks.speeds(0).min() < 8.0
    assert collisions(tracks) == []


def test_a_lane_change_waits_for_a_body_alongside():
    scene = scene_of(avenue(), {"ego": ((16, 0, 0), 10.0), "car": ((20, 3.5, 0), 7.0)})
    tracks = roll(scene, Constraint("car", 0, 5, action=MetaAction.LANE_CHANGE_RIGHT))
    assert abs(tracks.poses[1, -1, 1]) < 0.1
    assert collisions(tracks) == []


def test_a_parked_car_pulls_out_past_the_one_in_front():
    agents = {"ego": ((0, 0, 0), 9.0), "car": ((50, -3, 0), 0.0), "next": ((59, -3, 0), 0.0)}
    scene = scene_of(avenue(), agents)
    tracks = roll(scene, Constraint("car", 0, 4, action=MetaAction.LANE_CHANGE_LEFT))
    assert abs(tracks.poses[1, -1, 1]) < 0.1
    assert MetaAction.LANE_CHANGE_LEFT in label_meta_actions(scene.lanes, tracks, 1)[15:56]
    assert collisions(tracks) == []
    assert_drives_smoothly(tracks, 1)


@pytest.mark.parametrize("obstacle_mps", [0.0, 3.0])
def test_a_bypass_goes_round_what_is_ahead_and_comes_back(obstacle_mps):
    scene = scene_of(avenue(), {"ego": ((0, 0, 0), 9.0), "slow": ((40, 0, 0), obstacle_mps)}, 130)
    tracks = roll(scene, Constraint("ego", 0, 10, action=MetaAction.BYPASS_LEFT), steps=115)
    assert tracks.poses[0, -1, 0] > tracks.poses[1, -1, 0]
    assert abs(tracks.poses[0, -1, 1]) < 0.1
    assert MetaAction.BYPASS_LEFT in label_meta_actions(scene.lanes, tracks, 0)
    assert collisions(tracks) == []


def test_keep_straight_undoes_a_logged_turn():
    stub = scene_of(crossroads(), {"ego": (approach(0, 40), 7.0)}, 2)
    turning = roll(stub, Constraint("ego", -1.5, 10, action=MetaAction.TURN_LEFT), steps=110)
    logged = type(stub)("turn", "test", "test", turning, 0, stub.map)
    tracks = roll(logged, Constraint("ego", 0, 8, action=MetaAction.KEEP_STRAIGHT))
    assert turning.poses[0, 100, 2] == pytest.approx(math.pi / 2, abs=0.05)
    assert tracks.poses[0, 100, 1:] == pytest.approx([-1.75, 0], abs=0.05)


def test_a_hard_brake_has_its_rate_and_the_queue_behind_survives_it():
    scene = scene_of(
        avenue(), {name: ((x, 0, 0), 11.0) for name, x in [("ego", 20), ("car", 38), ("last", 3)]}
    )
    tracks = roll(scene, Constraint("car", 0, 3, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=6))
    assert np.diff(tracks.speeds(1)).min() == pytest.approx(-0.6)
    assert tracks.speeds(1)[45] == 0
    assert tracks.speeds(1)[-1] > 8
    assert collisions(tracks) == []
    for agent in range(3):
        assert_drives_smoothly(tracks, agent)


def test_speeding_up_starts_from_rest_and_keeps_the_speed():
    scene = scene_of(avenue(), FAR_EGO | {"car": ((20, 0, 0), 0.0)})
    speeds = roll(scene, Constraint("car", 0, 4, speed=SpeedIntent.SPEED_UP)).speeds(1)
    assert speeds[55] == pytest.approx(6.0, abs=0.3)
    assert speeds[-1] == pytest.approx(speeds[55], abs=0.3)


def test_speeding_up_stops_a_little_above_the_limit_and_short_of_the_car_ahead():
    scene = scene_of(avenue(), {"ego": ((20, 0, 0), 8.0), "car": ((150, 0, 0), 2.0)}, 200)
    tracks = roll(scene, Constraint("ego", 0, 17, speed=SpeedIntent.SPEED_UP), steps=180)
    assert LIMIT_MPS < tracks.speeds(0).max() < 1.15 * LIMIT_MPS
    assert collisions(tracks) == []


def test_entering_agents_are_appended_in_order_of_first_mention():
    tracks = roll(
        scene_of(avenue(), FAR_EGO),
        Constraint("held", 1, 4, action=MetaAction.STATIONARY),
        enter("cone", -1.5, (200, 3.5, 0), 0, Category.TRAFFIC_CONE),
        enter("held", 1, (20, 0, 0), 0),
        enter("leaving", 0, (30, 7, math.pi), 10),
        enter("walker", 0, (100, -8, math.pi), 0, Category.PEDESTRIAN),
    )
    assert tracks.ids == ("ego", "held", "cone", "leaving", "walker")
    assert tracks.valid.argmax(axis=1).tolist() == [0, 25, 0, 15, 15]
    assert tracks.speeds(1)[55] == 0 < tracks.speeds(1)[60]
    assert (tracks.poses[2] == (200, 3.5, 0)).all()
    assert tracks.valid[3].sum() == pytest.approx(31, abs=1)
    assert tracks.speeds(4)[-1] == pytest.approx(1.4, abs=0.01)


def test_exit_removes_and_alive_carries_on(model):
    scene = scene_of(avenue(), FAR_EGO | {"early": ((20, 0, 0), 8.0), "lost": ((20, 3.5, 0), 8.0)})
    scene.tracks.valid[2, 40:] = False
    tracks = roll(
        scene,
        Constraint("early", 1, 1, Lifecycle.EXIT),
        Constraint("lost", 0, 5, Lifecycle.ALIVE),
        model=model,
    )
    assert tracks.valid[1].tolist() == [True] * 25 + [False] * 76
    assert tracks.valid[2, :66].all()
    assert tracks.poses[2, 65] == pytest.approx([72, 3.5, 0], abs=0.05 if model is RULES else 5)


def test_a_car_stops_for_a_crossing_pedestrian_who_does_not_walk_into_a_parked_one():
    scene = scene_of(avenue(), {"ego": ((10, 0, 0), 10.0), "parked": ((55, 7, 0), 0.0)})
    tracks = roll(scene, enter("walker", 0, (55, -4, math.pi / 2), 1.4, Category.PEDESTRIAN), steps=109)
    assert tracks.speeds(0).min() < 7
    assert tracks.speeds(2)[-1] == 0
    assert tracks.poses[2, -1, 1] > 4
    assert collisions(tracks) == []


@pytest.mark.parametrize("action", [MetaAction(value) for value in (0, 3, 4, 5, 6, 9)], ids=lambda a: a.name)
def test_a_pedestrian_action_reads_back(action):
    scene = scene_of(avenue(), FAR_EGO | {"walker": ((50, -9, 0), 1.3, Category.PEDESTRIAN)})
    tracks = roll(scene, Constraint("walker", 0, 4, action=action))
    assert action in label_meta_actions(scene.lanes, tracks, 1)[15:56]


@pytest.mark.parametrize(
    ("constraint", "words"),
    [
        (Constraint("nobody", 0, 3, action=MetaAction.STATIONARY), "no agent nobody"),
        (Constraint("car", 0, 3, speed=SpeedIntent.YIELD_TO, other="nobody"), "no other agent nobody"),
        (Constraint("car", 0, 3, speed=SpeedIntent.GO_BEFORE, other="ego"), "no path that crosses"),
        (Constraint("late", 0, 3, speed=SpeedIntent.HARD_BRAKE), "absent at 0 s"),
        (Constraint("ego", 0, 3, action=MetaAction.LANE_CHANGE_RIGHT), "no lane on its right"),
        (Constraint("ego", 0, 3, action=MetaAction.TURN_LEFT), "no left turn"),
        (Constraint("ego", 0, 9, action=MetaAction.U_TURN_RIGHT), "no right U-turn"),
        (Constraint("ego", 0, 1, action=MetaAction.BYPASS_LEFT), "within the span"),
        (Constraint("car", 0, 8, action=MetaAction.BYPASS_RIGHT), "no road on its right"),
        (Constraint("walker", 0, 3, action=MetaAction.LANE_CHANGE_LEFT), "pedestrian"),
        (Constraint("cone", 0, 3, speed=SpeedIntent.SPEED_UP), "static object"),
        (Constraint("ego", 0, 0, Lifecycle.EXIT), "cannot exit"),
        (Constraint("new", 0, 0, Lifecycle.ENTER), "needs a spawn"),
        (enter("new", 0, (math.nan, 0, 0), 1), "finite"),
        (enter("car", 0, (0, 0, 0), 1), "already in use"),
        (Constraint("car", 3, 1, action=MetaAction.STATIONARY), "span from 3 to 1"),
        (Constraint("car", 0, 1, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=-4), "positive"),
    ],
)
def test_an_impossible_request_is_refused_in_words(model, constraint, words):
    agents = {
        "ego": ((20, 0, 0), 8.0),
        "car": ((200, 10.5, math.pi), 8.0),
        "late": ((20, 3.5, 0), 8.0),
        "walker": ((50, -9, 0), 1.3, Category.PEDESTRIAN),
        "cone": ((300, 0, 0), 0.0, Category.TRAFFIC_CONE),
    }
    scene = scene_of(avenue(), agents)
    scene.tracks.valid[2, :50] = False
    rollout = start(scene, constraint, model=model)
    rollout.step(60)
    assert words in rollout.refusals[0]
    with pytest.raises(ValueError, match="refused"):
        rollout.tracks(0)
