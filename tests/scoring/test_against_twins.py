"""Each kernel against its slow twin."""

import numpy as np
import pytest
import scoring_twin as twin
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import savgol_filter
from shapely import LineString, Point, Polygon

from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scoring import PdmScorer, interpolate_plans, track_plans
from hardmile.engine.scoring.areas import Area
from hardmile.engine.scoring.comfort import savgol_matrix
from hardmile.engine.scoring.objects import forecast
from hardmile.engine.scoring.proposals import propose
from hardmile.engine.scoring.rectangles import distance, object_rectangle
from hardmile.engine.scoring.route import locate, offset_line

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


@given(generators, st.sampled_from([0.0, 1e-4, 1.0]), st.sampled_from([0.0, 0.3]))
def test_tracker(rng, scale, noise):
    ego = rng.normal([0, 0, 0, 5, 0, 0, 0], [500, 500, 2, 4, 0.1, 1, 1])
    plans = scale * twin.random_plans(rng, ego[3], 1) + rng.normal(0, noise, (1, 8, 3))
    expected = twin.track(ego, transform(ego[:3], interpolate_plans(plans))[0])
    np.testing.assert_allclose(track_plans(ego, plans)[0][:, [0, 1, 2, 3, 5]], expected, atol=1e-5)


def test_plans_are_interpolated_the_short_way_round():
    plan = np.column_stack([np.arange(1, 9), -(np.arange(1, 9) ** 2), twin.wrap(np.arange(1, 9))])
    poses = interpolate_plans(plan[None])[0]
    np.testing.assert_allclose(poses[5::5], plan, atol=1e-12)
    np.testing.assert_allclose(poses[:, 0], np.arange(41) / 5)
    np.testing.assert_allclose(np.unwrap(poses[:, 2]), np.arange(41) / 5, atol=1e-12)


@pytest.mark.parametrize("shape", [(41, 2, 0), (41, 2, 1), (8, 2, 0), (15, 2, 1), (5, 2, 2), (5, 3, 2)])
def test_filters(shape):
    expected = savgol_filter(np.eye(55), *shape, delta=0.1, axis=0)
    np.testing.assert_allclose(savgol_matrix(55, *shape), expected, atol=1e-9)


@given(generators, st.sampled_from([1, 50]))
def test_area_index_even_on_outlines_and_far_from_the_ego(rng, scale):
    # On whole numbers many points fall exactly on vertices and edges, where they count as outside.
    directions = np.array([[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1]])
    rings = [scale * (directions * rng.integers(1, 7, (8, 1)) + rng.integers(-6, 7, 2)) for _ in range(3)]
    rings[0] = np.vstack([rings[0], rings[0][:1]])[::-1]
    points = scale * np.vstack([rng.integers(-12, 13, (300, 2)), rng.uniform(-12, 12, (300, 2))])
    held = Area(Polylines.of(rings), 0.0).holds(points)
    np.testing.assert_array_equal(held, twin.holds(rings, points).any(axis=0))


@given(generators)
def test_rectangle_distance(rng):
    for boxes in rng.uniform([-5, -5, -4, 0.1, 0.1], [5, 5, 4, 8, 3], (20, 2, 1, 5)):
        expected = Polygon(twin.corners(*boxes[0, 0])).distance(Polygon(twin.corners(*boxes[1, 0])))
        found = distance(object_rectangle(boxes, 0, 0), object_rectangle(boxes, 1, 0))
        assert found == pytest.approx(expected, abs=1e-9)


@pytest.mark.filterwarnings("ignore:invalid value")  # shapely, on repeated points
@given(generators, st.integers(2, 60))
def test_projection_on_a_tangled_line(rng, count):
    points = (rng.normal(0, 1, (count, 2)) * rng.choice([0, 1, 1, 20], (count, 1))).cumsum(axis=0)
    line, expected = offset_line(points, 0.0), LineString(points)
    for x, y in rng.normal(0, 20, (20, 2)):
        point = Point(x, y)
        assert locate(line, x, y) == pytest.approx((expected.project(point), expected.distance(point)))


@pytest.mark.parametrize("extended", [False, True])
def test_sub_scores(extended):
    seen = {}
    for seed in range(16):
        rng = np.random.default_rng(seed)
        scene = twin.random_scene(rng)
        scorer, plans = PdmScorer(**scene), twin.random_plans(rng, scene["ego"][3], 8)
        scores = scorer.score_extended(plans) if extended else scorer.score(plans)
        for k, states in enumerate(scores.states):
            expected = twin.sub_scores(scene, states, extended)
            assert {name: getattr(scores, name)[k] for name in expected} == pytest.approx(expected), (seed, k)
            for name, value in expected.items():
                seen.setdefault(name, set()).add(value)
    assert seen["nc"] == seen["ddc"] == {0, 0.5, 1}
    assert all(len(values) > 1 for values in seen.values())


def test_history_and_extended_comfort():
    rng = np.random.default_rng(0)
    scene = twin.random_scene(rng, objects=0)
    scene["ego"][2:] = 3.1, 8, 0, 0.3, 0.2
    history = scene["ego"] + np.outer([-3, -2, -1], [0, 0, -0.03, 0.2, 0, 0.1, 0.1])
    history[:, 2] = twin.wrap(history[:, 2])
    plans = twin.random_plans(rng, 8, 60) * [1, 0.5, 0.5]
    previous = track_plans(scene["ego"], plans * rng.uniform(0.9, 1.1, (60, 1, 1)))
    scores = PdmScorer(**scene).score_extended(plans, history, previous)

    past = np.zeros((14, 9))
    past[:, :7] = scene["ego"] + np.outer(np.arange(14) / 5 - 3, [0, 0, -0.03, 0.2, 0, 0.1, 0.1])
    assert scores.hc.tolist() == [twin.comfortable(np.vstack([past, s]), 1.461, 8, 15) for s in scores.states]

    def features(states):
        magnitude, heading = (
            twin.smooth(np.hypot(states[..., 5], states[..., 6]), 8),
            np.unwrap(states[..., 2]),
        )
        rates = twin.smooth(heading, 5, 2, 1), twin.smooth(heading, 5, 2, 2)
        return np.stack([magnitude, twin.smooth(magnitude, 15, 2, 1), *rates], axis=1)

    rms = np.sqrt(((features(scores.states[:, :36]) - features(previous[:, 5:])) ** 2).mean(axis=2))
    np.testing.assert_array_equal(scores.ec, (rms <= [0.7, 0.5, 0.1, 0.1]).all(axis=1))
    assert set(scores.hc) == set(scores.ec) == {0, 1}


@pytest.mark.parametrize("seed", range(12))
def test_proposals(seed):
    scene = twin.random_scene(np.random.default_rng(seed))
    scorer = PdmScorer(**scene)
    course, objects = scorer._course, forecast(scene["ego"], scorer._objects.present())
    red = [scene["lanes"][1]] * (seed % 2)
    expected = [twin.proposals(scene, objects.boxes, objects.velocities, red, left) for left in (0, -1, 1)]
    difference = propose(course, objects, Polylines.of(red)) - np.concatenate(expected)
    assert np.abs(difference[..., :2]).max() < 1e-4
    assert np.abs(twin.wrap(difference[..., 2])).max() < 1e-4


def test_forecast_keeps_the_nearest_of_each_kind_and_moves_them_along_their_headings():
    def row(x, category, vx=0.0, vy=0.0):
        return [x, 0, 0, 1, 1, vx, vy, category]

    pedestrians = [row(x, 1) for x in range(60, 20, -1)]
    others = [row(102, 0), row(2, 0), row(10, 0, -3, 4)]  # too far, on the ego, and reversing
    boxes = forecast(np.zeros(7), np.array(pedestrians + others, float)).boxes
    assert boxes[:, 0, 0].tolist() == [10, *range(21, 46)]
    np.testing.assert_allclose(boxes[0, :5, :2], [[10, 0], [10, 0], [9, 0], [9, 0], [8, 0]])
