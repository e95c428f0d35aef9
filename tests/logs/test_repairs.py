import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from made_up_logs import drive

from hardmile.engine.logs.areas import TILE_M, tiles
from hardmile.engine.logs.motion import bridge_dropouts, make_tracks
from hardmile.engine.logs.resampling import Clock, resample, smooth
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.tracks import Category

seeds = st.integers(0, 10**6)
VEHICLE = np.array([Category.VEHICLE])


def beside_an_ego(poses, **options):
    both = np.stack([drive(np.arange(len(poses)) / 10), poses])
    valid = np.ones(both.shape[:2], bool)
    return make_tracks(["ego", "other"], [Category.VEHICLE] * 2, np.ones((2, 3)), both, valid, **options)


@pytest.mark.parametrize("flipped", [slice(0, 5), slice(20, 23), slice(10, 60), slice(0, 60)])
def test_a_moving_box_that_flips_end_for_end_faces_forward(flipped):
    poses = drive(np.arange(60) / 10)
    poses[flipped, 2] = np.pi
    assert beside_an_ego(poses).poses[1, :, 2] == pytest.approx(0, abs=1e-9)


def test_a_car_that_reverses_slowly_keeps_its_heading():
    tracks = beside_an_ego(drive(-np.arange(60) / 50))
    assert not tracks.poses[1, :, 2].any()
    assert tracks.velocities[1, :, 0] == pytest.approx(-1.6)


def test_a_parked_car_with_a_jittering_box_has_no_speed():
    poses = np.random.default_rng(0).normal(0, 0.03, (60, 3))
    assert not beside_an_ego(poses).velocities[1].any()


@given(seeds)
def test_bridging_equals_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    values, valid = rng.normal(size=(1, 80, 1)), rng.random((1, 80)) < 0.15
    expected, known = np.where(valid[0], values[0, :, 0], np.nan), np.flatnonzero(valid[0])
    for first, last in zip(known, known[1:], strict=False):  # noqa: RUF007
        if last - first <= 11:
            expected[first : last + 1] = np.linspace(expected[first], expected[last], last - first + 1)
    bridged, filled = bridge_dropouts(values, valid)
    assert np.array_equal(filled[0], ~np.isnan(expected))
    assert bridged[0, :, 0] == pytest.approx(np.nan_to_num(expected))


def test_resampling_passes_through_keyframes_and_a_stopping_car_never_rolls_back():
    x = np.array([0, 5, 9, 11, 11, 11, 11.0])
    states = np.stack([x, 0 * x, 0 * x], axis=1)[None]
    dense, valid = resample(Clock.of(np.arange(7) / 2, 5), states, np.ones((1, 7), bool), VEHICLE)
    assert valid.all()
    assert dense[0, ::5, 0] == pytest.approx(x)
    assert np.diff(dense[0, :, 0]).min() > -1e-9


@given(seeds, st.integers(4, 60))
def test_smoothing_equals_the_dense_least_squares_solution(seed, steps):
    poses = np.random.default_rng(seed).normal(0, 0.2, (1, steps, 3))
    jerk = np.diff(np.eye(steps), n=3, axis=0)
    expected = np.linalg.solve(np.eye(steps) + 300 * jerk.T @ jerk, poses[0])
    assert smooth(poses, np.ones((1, steps), bool), VEHICLE)[0] == pytest.approx(expected, abs=1e-6)


@given(seeds)
def test_tiles_are_small_and_cover_the_area_but_not_its_holes(seed):
    rng = np.random.default_rng(seed)
    holes = shapely.buffer(shapely.points(rng.uniform(0, 150, (25, 2))), rng.uniform(0.6, 15, 25))
    area = shapely.box(0, 0, 150, 130).difference(shapely.union_all(holes))
    rings = Polylines.of(tiles(area))
    assert (rings.bounds[:, 2:] - rings.bounds[:, :2]).max() <= TILE_M
    points = rng.uniform(-5, 155, (1500, 2))
    points = points[shapely.distance(area.boundary, shapely.points(points)) > 0.1]
    assert np.array_equal(rings.covers(points), shapely.contains_xy(area, *points.T))
