"""The public interface, on scenes whose answers are plain."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoring_twin import TIMES, random_plans, random_scene

from hardmile.engine.scene.geometry import invert, rotate, transform
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scoring import PdmScorer, plan_pdm_closed, track_plans, two_stage_score

generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)
OBJECT_KEYS = ("boxes", "velocities", "valid", "types")
RING_KEYS = ("drivable", "lanes", "intersections")


def strip(x0, x1, y0, y1):
    return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]]


def road(*objects, **changes):
    """Two straight lanes and an ego at 10 m/s, in plain lists. An object is name, x, y, vx, vy."""
    return {
        "ego": [0, 0, 0, 10, 0, 0, 0],
        "boxes": [[[x + vx * t, y + vy * t, 0, 4, 2] for t in TIMES] for _, x, y, vx, vy in objects],
        "velocities": [[[vx, vy]] * 51 for *_, vx, vy in objects],
        "valid": [[True] * 51 for _ in objects],
        "types": [name for name, *_ in objects],
        "drivable": [strip(-50, 200, -2, 6)],
        "lanes": [strip(-50, 35, -2, 2), strip(35, 200, -2, 2), strip(-50, 200, 2, 6)],
        "intersections": [],
        "route_lanes": [0, 1],
        "centerline": [[x, 0] for x in range(-20, 200)],
        "speed_limit": 10,
    } | changes


def straight(braking_mps2=0.0, drift_mps=0.0):
    times = 0.5 * np.arange(1, 9)
    moving = np.minimum(times, 10 / braking_mps2) if braking_mps2 else times
    x = 10 * moving - braking_mps2 * moving**2 / 2
    return np.column_stack([x, drift_mps * times, np.full(8, drift_mps / 10)])


def assert_same_bits(a, b, rows=slice(None)):
    for name, values in vars(a).items():
        if values is not None:
            np.testing.assert_array_equal(values[rows], getattr(b, name), err_msg=name)


def test_an_empty_road():
    scores = PdmScorer(**road()).score([straight(), straight(2.0), straight(drift_mps=-1)])
    assert scores.pdms[0] == 1
    assert 0.4 < scores.ep[1] < 0.8
    assert scores.pdms[1] == pytest.approx((5 * scores.ep[1] + 7) / 12)
    assert scores.dac.tolist() == [1, 1, 0]
    assert scores.pdms[2] == 0
    assert (scores.off_road_step >= 0).tolist() == [False, False, True]
    assert (scores.collision_agent == -1).all()


@pytest.mark.parametrize(
    ("other", "nc", "ttc"),
    [
        (("vehicle", 30, 0, 0, 0), 0, 0),
        (("traffic_cone", 30, 0, 0, 0), 0.5, 0),
        (("vehicle", 15, 0, 5, 0), 0, 0),
        # These two run into the ego's tail and side. TTC still blames the ego: it takes the bearing from
        # the unmoved ego to where the object is 0.9 s later, and by then that is ahead.
        (("vehicle", -15, 0, 16, 0), 1, 0),
        (("vehicle", 0.5, 5, 10, -1), 1, 0),
        (("vehicle", 0, 4, 10, 0), 1, 1),  # alongside
        (("vehicle", 50, 0, 0, 0), 1, 0),  # reached only by looking ahead
    ],
)
def test_fault(other, nc, ttc):
    scores = PdmScorer(**road(("vehicle", 90, 4, 0, 0), other)).score([straight()])
    assert (scores.nc[0], scores.ttc[0]) == (nc, ttc)
    assert (scores.collision_agent[0], scores.ttc_agent[0]) == (1 if nc < 1 else -1, 1 if ttc < 1 else -1)


def test_a_car_first_seen_at_rest_stays_stopped_for_the_purpose_of_blame():
    scene = road(("vehicle", -15, 0, 16, 0))
    scene["velocities"][0][0] = [0, 0]
    assert PdmScorer(**scene).score([straight()]).nc[0] == 0


def test_only_epdms_drops_an_object_that_starts_on_the_ego():
    scorer = PdmScorer(**road(("vehicle", 4, 0, 0, 0)))
    assert scorer.score([straight()]).collision_step[0] == 0
    assert scorer.score_extended([straight()]).epdms[0] == 1


def test_a_red_light_on_the_route_slows_the_reference_and_fails_the_plan_that_runs_it():
    red, plans = PdmScorer(**road(red_lanes=[1])), [straight(), straight(3.0)]
    assert red.reference[-1, 0] < 31 < PdmScorer(**road()).reference[-1, 0]
    assert red.score_extended(plans).tlc.tolist() == [0, 1]
    assert red.score(plans).pdms[0] == 1
    green_in_time = red.with_objects([], [], [], [], red=[TIMES < 2])
    assert green_in_time.score_extended(plans).tlc.tolist() == [1, 1]
    off_route = PdmScorer(**road(red_lanes=[2]))
    assert off_route.score_extended([straight(drift_mps=1)]).tlc[0] == 1


def test_the_human_filter_forgives_zeros_but_not_halves():
    scorer = PdmScorer(**road(("traffic_cone", 30, 0, 0, 0), red_lanes=[1]))
    strict, forgiven = (scorer.score_extended([straight()], human=human) for human in (None, straight()))
    assert (strict.tlc[0], strict.ttc[0], strict.nc[0], strict.epdms[0]) == (0, 0, 0.5, 0)
    assert (forgiven.tlc[0], forgiven.ttc[0], forgiven.nc[0], forgiven.epdms[0]) == (1, 1, 0.5, 0.5)


def test_a_change_of_mind_costs_extended_comfort():
    scene = road()
    kept, braked = track_plans(scene["ego"], [straight(), straight(3.0)])
    assert PdmScorer(**scene).score_extended([straight()], previous=kept).epdms[0] == 1
    assert PdmScorer(**scene).score_extended([straight()], previous=braked).epdms[0] == 14 / 16


def test_two_stages_weigh_follow_ups_by_nearness():
    starts = [[0, 0], [0.2**0.5, 0]]
    assert two_stage_score(0.5, [0, 0], [1, 0], starts) == pytest.approx(0.5 / (1 + np.exp(-1)))
    assert two_stage_score(0.5, [9, 9], [1, 0], starts) == 0.25


@given(generators)
def test_a_plan_scores_the_same_in_any_batch_and_from_any_input_types(rng):
    scene = random_scene(rng)
    plans, scorer = random_plans(rng, scene["ego"][3], 6), PdmScorer(**scene)
    packed = {key: Polylines.of(scene[key]) for key in RING_KEYS}
    packed["types"] = np.array([Category[name.upper()] for name in scene["types"]], np.uint8)
    packed["boxes"] = np.where(scene["valid"][..., None], scene["boxes"], np.nan)
    other = PdmScorer(**scene | packed)
    assert_same_bits(scorer.score(plans), other.score(plans[::-4]), slice(None, None, -4))
    assert_same_bits(scorer.score_extended(plans), other.score_extended(plans[2:3]), slice(2, 3))


@given(generators)
def test_scores_do_not_depend_on_the_frame(rng):
    scene = random_scene(rng)
    ego_from_world = invert(scene["ego"][:3])
    moved = {key: transform(ego_from_world, scene[key]) for key in ("ego", "boxes", "centerline")}
    moved |= {key: Polylines.of(scene[key]).transformed(ego_from_world) for key in RING_KEYS}
    moved["velocities"] = rotate(ego_from_world[2], scene["velocities"])
    plans = random_plans(rng, scene["ego"][3], 6)
    world, local = PdmScorer(**scene).score(plans), PdmScorer(**scene | moved).score(plans)
    np.testing.assert_allclose(world.pdms, local.pdms, atol=1e-6)


@given(generators, st.sampled_from(["future", "entering", "present", "none", "lights"]))
def test_with_objects_equals_a_fresh_scorer(rng, change):
    scene = random_scene(rng)
    plans, scorer = random_plans(rng, scene["ego"][3], 6), PdmScorer(**scene)
    before = scorer.score(plans)
    new = {key: np.array(scene[key]) for key in OBJECT_KEYS}
    if change in ("future", "present"):
        new["boxes"][:, int(change == "future") :, :2] += rng.normal(0, 3, (8, 1, 2))
    elif change == "entering":
        new = {key: np.concatenate([values[:1], values]) for key, values in new.items()}
        new["valid"][0] = TIMES > 1
    elif change == "none":
        new = {key: values[:0] for key, values in new.items()}
    else:
        new["red"] = ~scene["red"]
    derived, fresh = scorer.with_objects(**new), PdmScorer(**scene | new)
    assert_same_bits(derived.score(plans), fresh.score(plans))
    assert_same_bits(derived.score_extended(plans), fresh.score_extended(plans))
    assert_same_bits(scorer.score(plans), before)
    assert (derived._planner is scorer._planner) == (change in ("future", "entering"))


@given(generators)
def test_the_planner_gives_the_reference_from_the_present_alone(rng):
    scene = random_scene(rng)
    reference, seen, red = PdmScorer(**scene).reference, scene.pop("valid")[:, 0], scene.pop("red")[:, 0]
    now = {key: scene[key][seen, 0] for key in ("boxes", "velocities")}
    now |= {"types": np.array(scene["types"])[seen], "red_lanes": np.array(scene["red_lanes"])[red]}
    np.testing.assert_array_equal(plan_pdm_closed(**scene | now), reference)


@pytest.mark.parametrize(
    "changes",
    [
        {"drivable": [], "lanes": [], "route_lanes": []},
        {"drivable": [[], [[0, 0]]], "lanes": [[], [[5, 0], [9, 0]]], "red_lanes": [0, 1]},
        {"centerline": [[3, 0], [3, 0]]},
        {"centerline": [[-9, 0], [-5, 0]]},
        {"centerline": [[-500, 0], [500, 0]], "speed_limit": None},
        {"ego": [0, 0, 0, -2, 0, 0, 0], "speed_limit": float("nan"), "red": []},
    ],
)
def test_degenerate_scenes_and_wild_plans_get_scores_in_range(changes):
    scorer = PdmScorer(**road(("vehicle", 30, 0, 2, 0), **changes))
    plans = [straight(), np.zeros((8, 3)), -straight(), 1e9 * straight(drift_mps=1), 1e300 * straight()]
    for totals in (scorer.score(plans).pdms, scorer.score_extended(plans).epdms):
        assert ((totals >= 0) & (totals <= 1)).all()
        assert totals[-2:].tolist() == [0, 0]
    assert np.isfinite(scorer.reference).all()
    assert scorer.score(np.empty((0, 8, 3))).pdms.shape == (0,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ego": [0, 0, 0]}, r"ego has shape \(3,\), but must have shape \(7,\)"),
        ({"boxes": np.zeros((1, 41, 5))}, r"boxes has shape \(1, 41, 5\).*\(A, 51, 5\)"),
        ({"boxes": np.full((1, 51, 5), np.nan)}, "object 0 .* not finite"),
        ({"valid": []}, "valid has shape"),
        ({"velocities": [[[0, 0], [0]]]}, "velocities must be numbers"),
        ({"types": ["truck"]}, "types holds 'truck'.*vehicle, pedestrian"),
        ({"types": [7]}, "types holds 7"),
        ({"types": []}, "types has 0 entries"),
        ({"route_lanes": [3]}, "route_lanes holds 3, but there are 3 lanes"),
        ({"drivable": [np.zeros((4, 3))]}, r"drivable\[0\] has shape \(4, 3\)"),
        ({"intersections": [np.full((4, 2), np.inf)]}, "intersections .* not finite"),
        ({"centerline": [[0, 0]]}, "at least 2"),
        ({"speed_limit": 0}, "speed_limit is 0"),
        ({"red_lanes": [1], "red": [[True] * 8]}, r"red has shape \(1, 8\)"),
    ],
)
def test_a_bad_scene_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        PdmScorer(**road(("vehicle", 30, 0, 0, 0), **changes))


def test_a_bad_plan_is_named():
    scorer, plans = PdmScorer(**road()), np.array([straight(), straight()])
    with pytest.raises(ValueError, match=r"plans has shape \(8, 3\), but must have shape \(K, 8, 3\)"):
        scorer.score(plans[0])
    plans[1, 4, 2] = np.nan
    with pytest.raises(ValueError, match=r"plans\[1, 4, 2\] is nan"):
        scorer.score(plans)
