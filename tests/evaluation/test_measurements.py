"""Known answers, on a straight road and at a crossroads."""

import json
from dataclasses import replace

import numpy as np
import pytest
from straight_road import mover, scene_of
from traffic_scenes import approach, crossroads
from traffic_scenes import scene_of as steady_scene

from hardmile.engine.evaluation import Tally, measure_scene, measure_top_up, plan_top_up, summarise
from hardmile.engine.evaluation.controllability import find_cases
from hardmile.engine.evaluation.present import Present
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.traffic import RuleTraffic


class Altered:
    """The rules, with only those constraints that pass a test. It notes the scenes that it is shown."""

    def __init__(self, obeys=lambda constraint: True):
        self.obeys, self.shown = obeys, []

    def start(self, scene, requests):
        self.shown += [(scene, request) for request in requests]
        kept = [replace(r, constraints=tuple(filter(self.obeys, r.constraints))) for r in requests]
        return RuleTraffic().start(scene, kept)


def measured(scene, part, **models):
    return summarise([measure_scene(scene, models, parts=[part])])[part]


def asked(scene, agent="ego"):
    return {case.action.name for case in find_cases(scene) if case.forced.agent == agent}


def test_no_model_is_shown_the_future():
    scene = scene_of(mover(0, 0, 10), lead=mover(25, 0, 10), late=mover(60, 3.5, 10))
    scene.tracks.valid[2, :60] = False
    spy = Altered()
    json.dumps(summarise([measure_scene(scene, {"spy": spy})]), allow_nan=False)
    assert spy.shown
    for shown, request in spy.shown:
        assert shown.tracks.steps == request.present_step + 1
        assert ("late" in shown.tracks.ids) == (request.present_step >= 60)
        assert all(constraint.start_s == 0 for constraint in request.constraints)


def test_the_map_and_the_traffic_decide_what_is_asked():
    lengthwise = {"STATIONARY", "KEEP_STRAIGHT"}
    assert asked(scene_of(mover(0, 0, 10))) == lengthwise | {"LANE_CHANGE_LEFT", "BYPASS_LEFT"}
    assert asked(scene_of(mover(0, 0, 10), beside=mover(0, 3.5, 10))) == lengthwise


def test_a_turn_behind_a_queue_or_a_red_light_is_not_asked():
    road, ego = crossroads(), (approach(0, 30), 7.0)
    free = steady_scene(road, {"ego": ego}, steps=20)
    assert {"TURN_LEFT", "TURN_RIGHT"} <= asked(free)
    lit = np.flatnonzero(road.in_intersection)
    for scene in (
        steady_scene(road, {"ego": ego, "waiting": (approach(0, 3), 0.0)}, steps=20),
        replace(free, lights=Lights(lit, np.full((len(lit), 20), Light.RED, np.uint8))),
        steady_scene(road, {"ego": (approach(0, 100), 7.0)}, steps=20),
    ):
        assert not {"TURN_LEFT", "TURN_RIGHT"} & asked(scene)


def test_a_model_that_ignores_actions_only_keeps_straight():
    found = measured(scene_of(mover(0, 0, 10)), "controllability", deaf=Altered(lambda c: c.agent != "ego"))
    assert (found["rules"]["asked"], found["rules"]["realised_rate"]) == (4, 1.0)
    assert (found["deaf"]["asked"], found["deaf"]["realised"]) == (4, 1)
    assert found["deaf"]["actions"]["KEEP_STRAIGHT"]["realised_rate"] == 1.0
    assert found["deaf"]["actions"]["TURN_LEFT"]["realised_rate"] is None


def test_rare_actions_are_topped_up_in_the_town():
    hosted = Tally()
    hosted.add("cases", **{action.name: 2 for action in MetaAction if action != MetaAction.U_TURN_LEFT})
    results = [measure_top_up(index, actions, {}) for index, actions in plan_top_up([hosted], 2).items()]
    found = summarise(results)["controllability"]["rules"]
    assert found["asked"] == found["actions"]["U_TURN_LEFT"]["town"]["realised"] >= 2


def test_a_replayed_follower_hits_a_stopping_leader_and_a_reacting_one_does_not():
    found = measured(scene_of(mover(0, 0, 10), lead=mover(25, 0, 10)), "reaction")["rules"]
    assert [found[key] for key in ("asked", "stopped_hard", "replay_hits", "hits")] == [2, 2, 2, 0]


def test_errors_of_the_straight_baselines():
    found = measured(scene_of(mover(0, 0, 3, acceleration_mps2=1.0), parked=mover(-20, 0, 0)), "realism")
    steady = found["constant_velocity"]
    assert steady["vehicles"] == 1
    assert steady["min_ade_m"] == pytest.approx(np.mean(0.5 * (np.arange(1, 61) / 10) ** 2))
    assert steady["wasserstein"]["acceleration_mps2"] == pytest.approx(1.0, abs=0.03)
    assert steady["wasserstein"]["speed_mps"] == pytest.approx(3.25, abs=0.1)
    assert found["straight_fan"]["min_ade_m"] == pytest.approx(0, abs=1e-9)
    assert found["rules"]["min_ade_m"] < 1.0
    assert set(found["log"]["wasserstein"].values()) == {0.0}


def test_collisions_and_leaving_the_road_are_counted_but_duplicate_boxes_are_not():
    scene = scene_of(
        mover(0, 0, 10),
        standing=mover(70, 0, 0),
        astray=mover(100, 3.5, 10, heading=0.1),
        twin=mover(101, 3.6, 10, heading=0.1),
    )
    found = measured(scene, "realism")["log"]
    assert (found["futures"], found["collisions"], found["off_road"]) == (3, 1, 2)


def test_a_dropout_is_neither_an_exit_nor_an_entry():
    scene = scene_of(mover(0, 0, 2), blinks=mover(50, 0, 0), late=mover(80, 0, 0), far=mover(0, 40, 0))
    scene.tracks.valid[1, 20:30] = scene.tracks.valid[2, :60] = False
    found = measured(scene, "population")
    assert found["log"]["mean_count"] == pytest.approx(3 - 70 / 111)
    assert (found["log"]["entries_per_s"], found["log"]["exits_per_s"]) == (pytest.approx(1 / 11), 0)
    assert (found["rules"]["mean_count"], found["rules"]["entries_per_s"]) == (2, 0)


def test_only_agents_that_are_present_count_towards_speed():
    scene = scene_of(mover(0, 0, 10), gone=mover(50, 3.5, 0))
    scene.tracks.valid[1, 45:] = False
    assert len(Present(scene, 49).scene.tracks) == 2
    assert measured(scene, "speed")["rules"]["agent_seconds"] == pytest.approx(8 * 8.0)
