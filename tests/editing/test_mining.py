import numpy as np
import pytest
from straight_road import WINDOW, mover, scene_of

from hardmile.engine.editing.diagnosis import Diagnosis, Failure, diagnose
from hardmile.engine.editing.mining import mine
from hardmile.engine.editing.unit import Unit
from hardmile.engine.editing.windows import logged_snapshot, tracked_windows
from hardmile.engine.planners import CheckedPlanner, ConstantVelocity
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scoring import PdmScorer
from hardmile.engine.shards import UnitRecord


def straight(speeds_mps, left_m=0.0):
    x = np.cumsum(np.broadcast_to(speeds_mps, 8)) / 2
    return np.column_stack([x, np.linspace(0, left_m, 9)[1:], np.full(8, np.arctan2(left_m, x[-1]))])


@pytest.mark.parametrize(
    ("ego_x", "other", "plan", "expected"),
    [
        (0, mover(-60, 7, 0), straight(10), Diagnosis(Failure.NONE)),
        (0, mover(30, 0, 0), straight(10), Diagnosis(Failure.COLLISION, "other")),
        (0, mover(28, 0, 5), straight(10), Diagnosis(Failure.UNSAFE_GAP, "other")),
        (
            0,
            mover(30, -4, 1.4, np.pi / 2, category=Category.PEDESTRIAN),
            straight(10),
            Diagnosis(Failure.FAILED_YIELD, "other"),
        ),
        (0, mover(-60, 7, 0), straight(10, -4.0), Diagnosis(Failure.OFF_ROAD)),
        (0, mover(20, 0, 14), straight([6, 3, 1, 0, 0, 0, 0, 0]), Diagnosis(Failure.NO_PROGRESS, "other")),
        (0, mover(-9, 0, 10), straight([6, 3, 1, 1, 1, 1, 1, 1]), Diagnosis(Failure.NO_PROGRESS, "other")),
        (270, mover(-60, 7, 0), straight(10), Diagnosis(Failure.NONE)),  # only the map ends
    ],
)
def test_each_failure_is_diagnosed_with_its_agent(ego_x, other, plan, expected):
    snapshot, _ = logged_snapshot(scene_of(mover(ego_x, 0, 10), other=other), WINDOW)
    assert diagnose(snapshot, PdmScorer(**snapshot.scoring_scene()).score(plan[None]), 0) == expected


def test_only_moving_and_fully_tracked_vehicles_stand_in():
    walker = mover(0, -3, 2, category=Category.PEDESTRIAN)
    scene = scene_of(mover(0, 0, 10), parked=mover(9, 7, 0), walker=walker, glimpsed=mover(30, 3.5, 9))
    scene.tracks.valid[3, 70:] = False
    windows = list(tracked_windows(scene, stand_ins=True))
    assert [w.step for w in windows if w.ego == 0] == list(range(15, 61, 5))
    assert [(w.ego, w.step) for w in windows if w.ego] == [(3, 15)]
    assert {w.ego for w in tracked_windows(scene, stand_ins=False)} == {0}


def mined(scene, planner):
    unit = Unit(None, UnitRecord("road", 0, 0), scene=scene)
    mine(unit, scene, CheckedPlanner(planner), batch_size=4, stand_ins=False, seed=0)
    return unit


def test_a_window_in_which_the_human_also_fails_is_counted_and_not_mined():
    braking = mined(scene_of(mover(0, 0, 10, acceleration_mps2=-2), car=mover(33, 0, 0)), ConstantVelocity())
    assert (braking.failures[0].failure, braking.failures[0].failure_agent) == ("collision", "car")
    crashing = mined(scene_of(mover(0, 0, 10), car=mover(33, 0, 0)), ConstantVelocity())
    assert not crashing.failures and crashing.record.counts["windows_human_fails"] >= 5


def test_a_planner_that_returns_nan_has_errors_and_no_failures():
    class Broken(ConstantVelocity):
        def plan(self, observations):
            return np.full((len(observations), 8, 3), np.nan)

    unit = mined(scene_of(mover(0, 0, 10)), Broken())
    assert not unit.failures and unit.record.rejected == {"planner_error": 10}
