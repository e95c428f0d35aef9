from dataclasses import replace

import numpy as np
import pytest
from straight_road import WINDOW, enter, mover, outcome_of, road, scene_of, standing

from hardmile.engine.editing.label_gates import broken_rule, scores_well
from hardmile.engine.editing.read_back import ReadBack
from hardmile.engine.editing.rollout_gates import implausible
from hardmile.engine.editing.unit import Edit
from hardmile.engine.editing.windows import logged_snapshot
from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, SpeedIntent
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scoring import PdmScorer

TIMES_S = np.arange(1, 9) / 2
CRUISE = np.column_stack([10 * TIMES_S, np.zeros((8, 2))])
RED = Lights(np.array([1]), np.full((1, 111), Light.RED, np.uint8))


def swerve(left_m, speed_mps=10.0, over_s=3.0):
    u = np.minimum(TIMES_S / over_s, 1)
    slope = left_m * 6 * u * (1 - u) / (over_s * speed_mps)
    return np.column_stack([speed_mps * TIMES_S, left_m * u * u * (3 - 2 * u), np.arctan(slope)])


def judged(scene, plan, bypass=False):
    snapshot, _ = logged_snapshot(scene, WINDOW)
    scores = PdmScorer(**snapshot.scoring_scene()).score(plan[None])
    everyone = np.ones(len(snapshot.agents), bool)
    return bool(scores_well(scores)[0]), broken_rule(snapshot, plan, scores.states[0], everyone, bypass)


@pytest.mark.parametrize(
    ("scene", "plan", "rule"),
    [
        (scene_of(mover(0, 0, 10)), CRUISE, ""),
        (scene_of(mover(10, 0, 10), lights=RED), CRUISE, "red_light"),
        (scene_of(mover(0, 0, 10), road(limit_mps=9.0)), CRUISE, "speeding"),
        (scene_of(mover(0, 0, 10), road(lanes_east=1)), swerve(3.2), "wrong_way"),
        (scene_of(mover(35, 0, 0), lights=RED, rammer=mover(20, 0, 3)), 0 * CRUISE, "contact"),
    ],
)
def test_plans_that_pdms_accepts_can_still_break_a_rule(scene, plan, rule):
    assert judged(scene, plan) == (True, rule)


def test_only_a_recorded_bypass_may_drive_against_traffic():
    assert judged(scene_of(mover(0, 0, 10), road(lanes_east=1)), swerve(3.2), bypass=True) == (True, "")


def test_cornering_is_bounded():
    angles = 0.45 * TIMES_S
    corner = np.column_stack([np.sin(angles) * 10 / 0.45, (1 - np.cos(angles)) * 10 / 0.45, angles])
    assert judged(scene_of(mover(0, 0, 10)), corner)[1] == "lateral_acceleration"


SCENE = scene_of(mover(0, 0, 10), lead=mover(30, 0, 10), beside=mover(30, 3.5, 10))


@pytest.mark.parametrize(
    ("reason", "drift_m"),
    [
        (None, lambda t: 0.01 * t),
        ("teleport", lambda t: 1.0 * (t > 30)),
        ("overlap", lambda t: 0.05 * t),
        ("leaves_road", lambda t: -0.05 * t),
    ],
)
def test_an_implausible_rollout_is_refused(reason, drift_m):
    log = SCENE.tracks.during(0, 66)
    rollout = replace(log, poses=log.poses.copy())
    rollout.poses[1, :, 1] += drift_m(np.arange(66))
    edit = Edit("test", (Constraint("lead", -1.5, 5.0, action=MetaAction.KEEP_STRAIGHT),))
    assert getattr(implausible(SCENE.map, log, rollout, 0, edit, 15), "reason", None) == reason


@pytest.mark.parametrize(
    "asked",
    [
        {"action": MetaAction.LANE_CHANGE_LEFT},
        {"action": MetaAction.STATIONARY},
        {"speed": SpeedIntent.HARD_BRAKE},
        {"speed": SpeedIntent.SPEED_UP},
        {"speed": SpeedIntent.YIELD_TO, "other": "ego"},
        {"lifecycle": Lifecycle.EXIT},
    ],
)
def test_an_edit_that_did_not_happen_is_found_out(asked):
    log = SCENE.tracks.during(0, 66)
    edit = Edit("test", (Constraint("lead", -1.0, 3.0, **asked),))
    assert "is not in the motion" in ReadBack(SCENE.lanes, log, log, 0, edit).unmet()


def test_nothing_appears_or_vanishes_in_plain_view():
    assert outcome_of(SCENE, enter("new", 14, 0, 10, start_s=-0.5)).reason == "entry_in_view"
    assert (
        outcome_of(SCENE, Constraint("lead", -0.5, -0.5, lifecycle=Lifecycle.EXIT)).reason == "exit_in_view"
    )


def test_a_hidden_cause_and_an_impossible_edit_are_refused():
    assert outcome_of(SCENE, *standing("far", 200)).reason == "cause_not_visible"
    refusal = outcome_of(SCENE, Constraint("lead", -1.0, 2.0, action=MetaAction.LANE_CHANGE_RIGHT))
    assert refusal.reason == "impossible_edit" and "no lane on its right" in refusal.cause


def test_an_added_vehicle_may_not_vanish_at_the_edge_of_the_map():
    assert outcome_of(scene_of(mover(235, 0, 8)), enter("new", 250, 0, 12)).reason == "exit_in_view"


def test_a_cyclist_gets_a_berth():
    scene = scene_of(mover(0, 0, 10), cyclist=mover(15, -1.9, 4, category=Category.BICYCLE))
    assert judged(scene, CRUISE) == (True, "close_pass")


@pytest.mark.parametrize(
    ("start_x", "drift_m", "reason"), [(30, -0.15, "leaves_road"), (250, 0.0, None), (30, 0.0, None)]
)
def test_past_its_logs_end_a_vehicle_may_leave_only_at_the_maps_edge(start_x, drift_m, reason):
    rollout = scene_of(mover(0, 0, 10), other=mover(start_x, 0, 15)).tracks.during(0, 66)
    log = rollout.during(0, 20).during(0, 66)
    rollout.poses[1, 20:, 1] += drift_m * np.arange(46)
    edit = Edit("test", (Constraint("ego", -1.5, 5.0, action=MetaAction.KEEP_STRAIGHT),))
    assert getattr(implausible(SCENE.map, log, rollout, 0, edit, 15), "reason", None) == reason
