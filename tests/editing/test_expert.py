from dataclasses import replace

import numpy as np
import pytest
from straight_road import enter, mover, outcome_of, road, scene_of, standing

from hardmile.engine.scene.constraints import Constraint, MetaAction, SpeedIntent
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.scene.tracks import Category

FRONT_M = 1.461 + 5.176 / 2


def test_it_changes_lane_round_a_stopped_car():
    variant = outcome_of(scene_of(mover(0, 0, 10)), *standing("car", 32))
    assert variant.maneuver == "lane_change" and variant.label.trajectory[-1, 1] > 3


def test_it_goes_round_on_the_other_side_only_when_that_is_clear():
    two_way = road(lanes_east=1)
    assert outcome_of(scene_of(mover(0, 0, 8), two_way), *standing("car", 24)).maneuver == "bypass"
    waiting = outcome_of(
        scene_of(mover(0, 0, 8), two_way, oncoming=mover(45, 3.5, 8, np.pi)), *standing("car", 24)
    )
    assert waiting.maneuver != "bypass"
    assert waiting.label.trajectory[-1, 0] + FRONT_M < 24 - 2.25 + 1.461


def test_it_does_not_end_too_fast_to_stop():
    scene = scene_of(mover(0, 0, 13), road(lanes_east=1), oncoming=mover(100, 3.5, 10, np.pi))
    variant = outcome_of(scene, *standing("car", 62))
    x = variant.label.trajectory[:, 0]
    gap_m = (
        variant.snapshot.agents.poses[variant.snapshot.agents.ids.index("car"), NOW, 0]
        - 2.25
        - x[-1]
        - FRONT_M
    )
    assert (2 * (x[-1] - x[-2])) ** 2 / (2 * gap_m) < 3.0


def test_it_stops_at_a_red_light_that_the_logged_driver_ran():
    red = Lights(np.array([1]), np.full((1, 111), Light.RED, np.uint8))
    variant = outcome_of(scene_of(mover(10, 0, 9), lights=red), enter("other", 70, 7, 8, np.pi))
    assert variant.snapshot.world_from_ego[0] + variant.label.trajectory[-1, 0] + FRONT_M < 40


def test_a_scene_that_no_plan_solves_is_rejected():
    late = Constraint("lead", -0.4, 5.0, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=8.0)
    scene = scene_of(mover(0, 0, 13), road(lanes_east=1), lead=mover(9, 0, 13))
    assert outcome_of(scene, late).reason == "unsolvable"


@pytest.mark.parametrize("start_s", [-1.0, 0.0, 1.2])
def test_the_present_lies_after_the_edit_has_begun_to_show(start_s):
    scene = scene_of(mover(0, 0, 10), lead=mover(30, 0, 10))
    variant = outcome_of(scene, Constraint("lead", start_s, start_s + 4, speed=SpeedIntent.HARD_BRAKE))
    assert (variant.present_step - 15) / 10 >= max(start_s + 0.3, 0)
    assert variant.snapshot.observation().agents.speeds(0)[-1] < 9.7


def test_a_follower_reacts_to_the_label():
    scene = scene_of(mover(0, 0, 10), road(lanes_east=1), lead=mover(25, 0, 10), follower=mover(-14, 0, 10))
    variant = outcome_of(scene, Constraint("lead", -0.8, 9.0, speed=SpeedIntent.HARD_BRAKE))
    assert variant.rollout.speeds(2)[-1] < 6
    assert variant.rollout.poses[0, -1, 0] - variant.rollout.poses[2, -1, 0] > 5


def test_an_edit_of_the_ego_becomes_the_label():
    variant = outcome_of(
        scene_of(mover(0, 0, 10)), Constraint("ego", -0.5, 3.0, action=MetaAction.LANE_CHANGE_LEFT)
    )
    assert variant.rollout.poses[0, -1, 1] == pytest.approx(3.5, abs=0.5)


@pytest.mark.parametrize("light", [None, Light.UNKNOWN, Light.RED])
def test_it_waits_where_the_human_did_when_no_green_light_is_logged(light):
    junction = replace(road(), intersections=Polylines.of([np.array([[40, -2], [60, -2], [60, 9], [40, 9]])]))
    lights = light is not None and Lights(np.array([1]), np.full((1, 111), light, np.uint8))
    scene = scene_of(mover(9, 0, 11, acceleration_mps2=-2.3), junction, lights)
    variant = outcome_of(scene, enter("other", 70, 7, 8, np.pi))
    assert variant.snapshot.world_from_ego[0] + variant.label.trajectory[-1, 0] + FRONT_M < 40


def test_an_ego_that_the_log_has_over_the_limit_slows_to_it():
    variant = outcome_of(scene_of(mover(0, 0, 12), road(limit_mps=11.2)), enter("other", 70, 7, 8, np.pi))
    assert variant.rollout.speeds(0)[NOW + 20 :].max() < 11.2


def test_it_does_not_swerve_round_a_pedestrian():
    walker = enter("walker", 32, -4, 1.0, np.pi / 2, category=Category.PEDESTRIAN)
    variant = outcome_of(scene_of(mover(0, 0, 10)), walker)
    assert np.abs(variant.label.trajectory[:, 1]).max() < 1 and variant.rollout.speeds(0)[NOW + 30] < 7
