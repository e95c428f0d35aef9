"""The labeller on drawn tracks, which owe nothing to the traffic model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traffic_scenes import avenue, bend, crossroads

from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import STEP_S, keyed_rng
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.lane_graph import LaneGraph
from hardmile.engine.scene.paths import make_path
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.traffic import label_meta_actions

STRAIGHT = MetaAction.KEEP_STRAIGHT


def track_along(points, speed_mps=8.0):
    poses = make_path(np.asarray(points, float), speed_mps * STEP_S)[:, :3]
    poses[:, 2] = wrap_angle(poses[:, 2])
    velocities = speed_mps * np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
    valid = np.ones((1, len(poses)), bool)
    return Tracks(("car",), np.zeros(1, np.uint8), np.ones((1, 3)), poses[None], velocities[None], valid)


def weave(*knots):
    """Points that ease from each (x, y) to the next."""
    share = np.linspace(0, 1, 40)
    pieces = [
        np.column_stack([x0 + (x1 - x0) * share, y0 + (y1 - y0) * (0.5 - 0.5 * np.cos(np.pi * share))])
        for (x0, y0), (x1, y1) in zip(knots[:-1], knots[1:], strict=True)  # noqa: RUF007
    ]
    return np.concatenate(pieces)


def runs(road, tracks):
    labels = label_meta_actions(LaneGraph(road), tracks, 0)
    return labels[np.diff(labels, prepend=-2) != 0].tolist()


def test_a_curved_road_is_not_a_turn():
    assert runs(bend(), track_along(bend().centerlines[0])) == [STRAIGHT]


@pytest.mark.parametrize(
    ("names", "action"),
    [(("in0", "left0", "out3"), MetaAction.TURN_LEFT), (("in1", "right1", "out2"), MetaAction.TURN_RIGHT)],
)
def test_a_bend_in_a_junction_is_a_turn_even_if_the_track_ends_in_it(names, action):
    road = crossroads()
    tracks = track_along(np.concatenate([road.centerlines[road.lane_ids.index(name)] for name in names]))
    assert runs(road, tracks) == [STRAIGHT, action, STRAIGHT]
    assert runs(road, tracks.during(0, 145)) == [STRAIGHT, action]


@given(seed=st.integers(0, 1000), speed_mps=st.floats(4, 14))
def test_a_lane_change_survives_noise(seed, speed_mps):
    tracks = track_along(weave((0, 0), (40, 0), (70, 3.5), (120, 3.5)), speed_mps)
    tracks.poses[0] += keyed_rng(seed).normal(0, 0.01, tracks.poses[0].shape)
    assert runs(avenue(), tracks) == [STRAIGHT, MetaAction.LANE_CHANGE_LEFT, STRAIGHT]


def test_a_lane_change_under_way_counts_once_clearly_begun():
    tracks = track_along(weave((0, 3.5), (40, 3.5), (70, 0)))
    assert runs(avenue(), tracks.during(0, 58)) == [STRAIGHT]
    assert runs(avenue(), tracks.during(0, 68)) == [STRAIGHT, MetaAction.LANE_CHANGE_RIGHT]


def test_a_shift_that_soon_returns_is_a_bypass_and_one_that_stays_is_two_lane_changes():
    soon = track_along(weave((0, 0), (20, 0), (40, 3.5), (55, 3.5), (75, 0), (99, 0)))
    late = track_along(weave((0, 0), (20, 0), (40, 3.5), (140, 3.5), (160, 0), (199, 0)))
    assert runs(avenue(), soon) == [STRAIGHT, MetaAction.BYPASS_LEFT, STRAIGHT]
    assert runs(avenue(), late)[1::2] == [MetaAction.LANE_CHANGE_LEFT, MetaAction.LANE_CHANGE_RIGHT]


def test_a_swerve_across_a_junction_is_not_a_turn():
    tracks = track_along(weave((-40, -1.75), (-12, -1.75), (-2, 1.5), (8, -1.75), (40, -1.75)), 4.0)
    assert runs(crossroads(), tracks) == [STRAIGHT, MetaAction.BYPASS_LEFT, STRAIGHT]


def test_wandering_within_a_lane_is_keeping_straight():
    assert runs(avenue(), track_along(weave((0, 0), (30, 0.5), (60, -0.5), (90, 0.3)))) == [STRAIGHT]


@pytest.mark.parametrize("road", [avenue(), RoadMap.from_lanes()], ids=["lanes", "no_lanes"])
def test_rest_and_absence(road):
    tracks = track_along([(0, 0), (40, 0)])
    tracks.velocities[0, :10], tracks.valid[0, 30:40] = 0.0, False
    assert runs(road, tracks) == [MetaAction.STATIONARY, STRAIGHT, -1, STRAIGHT]
    tracks.valid[:] = False
    assert runs(road, tracks) == [-1]
