"""The five variants of BehaviorWorldGen's section 4.3, from the YAML in examples/."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from traffic_scenes import collisions

from hardmile.engine.editing.read_back import ReadBack
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.traffic import label_meta_actions

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "draw_variants.py"))
CUT_INS = ("cut_in_ego_follows", "cut_in_ego_changes_lane", "cut_in_stops_ego_goes_round")
LEFT_TURNS = ("left_turn_ego_first", "left_turn_oncoming_first")
END_OF_CUT_IN = 95  # 8 s after the present


@pytest.fixture(scope="module")
def variants(model):
    return EXAMPLE["roll_out"](model)


def manoeuvres(variant, agent, steps=None):
    labels = label_meta_actions(variant.scene.lanes, variant.tracks, agent)[:steps]
    return {MetaAction(label) for label in labels[labels >= 0]} - {MetaAction.KEEP_STRAIGHT}


def other_seen_from_ego(variant, step):
    poses = variant.tracks.poses[:, step]
    return transform(invert(poses[variant.ego]), poses[variant.other])[:2]


@pytest.mark.parametrize("name", CUT_INS + LEFT_TURNS)
def test_every_constraint_reads_back_and_neither_vehicle_touches_anything(variants, name):
    variant = variants[name]
    tracks = variant.tracks
    assert ReadBack(variant.scene.lanes, tracks, tracks, variant.ego, variant.edit).unmet() is None
    pair = {tracks.ids[variant.ego], tracks.ids[variant.other]}
    assert not [contact for contact in collisions(tracks) if pair & set(contact)]


@pytest.mark.parametrize(
    ("name", "ego_does", "right_m"),
    [("cut_in_ego_follows", set(), 0.0), ("cut_in_ego_changes_lane", {MetaAction.LANE_CHANGE_LEFT}, 3.5)],
)
def test_a_vehicle_cuts_in_at_a_constant_speed(variants, name, ego_does, right_m):
    variant = variants[name]
    ahead_m, left_m = other_seen_from_ego(variant, 0)
    assert ahead_m > 10 and 2 < left_m < 5
    assert manoeuvres(variant, variant.other, END_OF_CUT_IN) == {MetaAction.LANE_CHANGE_RIGHT}
    speeds = variant.tracks.speeds(variant.other)[:END_OF_CUT_IN]
    assert np.abs(speeds / speeds[0] - 1).max() < 0.2
    assert manoeuvres(variant, variant.ego, END_OF_CUT_IN) == ego_does
    ahead_m, left_m = other_seen_from_ego(variant, END_OF_CUT_IN)
    assert ahead_m > 8 or ego_does
    assert -left_m == pytest.approx(right_m, abs=1.5)


def test_the_ego_goes_round_a_vehicle_that_cuts_in_and_stops(variants):
    variant = variants["cut_in_stops_ego_goes_round"]
    speeds = variant.tracks.speeds(variant.other)[: END_OF_CUT_IN + 1]
    assert (speeds[:-10] - speeds[10:]).max() / (10 * STEP_S) > 3.5
    assert speeds[-20:].max() < 0.3
    assert MetaAction.LANE_CHANGE_LEFT in manoeuvres(variant, variant.ego)
    assert other_seen_from_ego(variant, -1)[0] < -5


@pytest.mark.parametrize("name", LEFT_TURNS)
def test_both_slow_for_the_left_turn_and_pass_in_the_given_order(variants, name):
    variant = variants[name]
    tracks, pair = variant.tracks, [variant.ego, variant.other]
    ego_way, other_way = tracks.poses[pair, :, :2]
    apart_m = np.linalg.norm(ego_way[:, None] - other_way, axis=2)
    apart_m[~np.outer(*tracks.valid[pair])] = np.inf
    assert apart_m.min() < 1, "both reach the place where their ways cross"
    arrivals = np.unravel_index(apart_m.argmin(), apart_m.shape)
    assert (arrivals[0] < arrivals[1]) == (name == "left_turn_ego_first")
    for agent, arrival in zip(pair, arrivals, strict=True):
        speeds = tracks.speeds(agent)[:arrival]
        assert (np.maximum.accumulate(speeds) - speeds).max() > 1.0
    assert manoeuvres(variant, variant.ego) - {MetaAction.STATIONARY} == {MetaAction.TURN_LEFT}


def test_the_figure_has_a_row_for_each_variant(variants):
    assert tuple(variants) == CUT_INS + LEFT_TURNS
    assert EXAMPLE["figure"](variants).size == (1270, 755)
