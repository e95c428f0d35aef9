"""The built-in edits in the sample town, audited from their rows."""

from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from label_audit import audit
from traffic_scenes import RULES

from hardmile.engine.editing.diagnosis import Failure
from hardmile.engine.editing.mining import mine, probe
from hardmile.engine.editing.proposals import BuiltInEditor
from hardmile.engine.editing.rows import rows_of
from hardmile.engine.editing.selection import select
from hardmile.engine.editing.unit import UNEDITED, Unit
from hardmile.engine.editing.variation import vary
from hardmile.engine.planners import CheckedPlanner, ConstantVelocity
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.scoring import PdmScorer
from hardmile.engine.shards import SAMPLES, UnitRecord
from hardmile.engine.town import make_town_scene

PLANNER = CheckedPlanner(ConstantVelocity())


def made(scene, quota, model=RULES, oversample=1.0, keep=lambda seeds: seeds):
    unit = Unit(None, UnitRecord(scene.id, 0, quota), scene=scene)
    mine(unit, scene, PLANNER, 32, stand_ins=True, seed=0)
    unit.seeds = keep(unit.seeds)
    vary(unit, scene, BuiltInEditor(), model, oversample, seed=0)
    probe(unit, PLANNER, 32, seed=0)
    return unit


def stored(unit):
    return list(SAMPLES.values(SAMPLES.table(rows_of(unit, "rules", keep_scene=False)["samples"])))


@pytest.fixture(scope="module")
def samples(model):
    return [sample for index in range(8) for sample in stored(made(make_town_scene(1, index), 60, model))]


def test_every_label_passes_an_independent_audit(samples):
    assert len(samples) == 480
    for sample in samples:
        audit(sample)


def test_every_kind_of_failure_is_edited_in_varied_ways(samples):
    assert {sample.failure for sample in samples} == set(Failure) - {Failure.NONE}
    assert len({sample.edit for sample in samples}) >= 12
    assert {"follow", "lane_change"} <= {sample.maneuver for sample in samples}
    assert sum(sample.planner_fails_by_edit for sample in samples) > len(samples) / 3


def test_labels_wait_at_red_lights_that_the_planner_would_cross(samples):
    waits = 0
    for sample in samples:
        red = sample.lights.lanes[(sample.lights.states[:, NOW : NOW + 41] == Light.RED).all(axis=1)]
        rings = sample.map.outlines.take(np.intersect1d(red, sample.route.lanes))
        assert not rings.covers(sample.trajectory).any()
        waits += rings.covers(sample.planner_trajectory).any()
    assert waits >= 5


def test_parked_cars_pull_out(samples):
    pulled = [sample for sample in samples if sample.edit == "pull_out"]
    assert len(pulled) >= 5
    for sample in pulled:
        agent = sample.agents.ids.index(sample.edited_agents[-1])
        assert sample.agents.speeds(agent)[NOW] > 0.7  # it shows before the present
        assert np.hypot(*(sample.agents.poses[agent, -1, :2] - sample.agents.poses[agent, NOW, :2])) > 3


def test_many_variants_of_one_window_are_all_different():
    unit = made(
        make_town_scene(1, 0), 200, keep=lambda s: [x for x in s if x.diagnosis.kind == "off_road"][:1]
    )
    assert len(unit.variants) >= 10

    def positions(sample):
        rows = [sample.agents.ids.index(name) for name in sample.edited_agents if name in sample.agents.ids]
        points = np.vstack([sample.trajectory[:, :2], sample.agents.poses[rows, :, :2].reshape(-1, 2)])
        return transform(sample.world_from_ego, points)

    for a, b in combinations(stored(unit), 2):
        if a.edit == b.edit and positions(a).shape == positions(b).shape:
            assert np.hypot(*(positions(a) - positions(b)).T).max() > 0.5


def test_selection_prefers_what_the_planner_still_fails_and_evens_out_the_kinds():
    unit = made(make_town_scene(1, 5), 20, oversample=3.0)
    failing = Counter(
        v.seed.diagnosis.kind for v in unit.variants if v.probe.diagnosis.kind is not Failure.NONE
    )
    assert 20 < failing.total() <= len(unit.variants) == 60
    telling = sum(variant.probe.only_by_edit for variant in unit.variants)
    select(unit)
    assert sum(variant.probe.only_by_edit for variant in unit.variants) / 20 > telling / 60
    kept = Counter(variant.seed.diagnosis.kind for variant in unit.variants)
    assert kept.total() == 20 and all(v.probe.diagnosis.kind is not Failure.NONE for v in unit.variants)
    assert all(kept[kind] >= min(failing[kind], max(kept.values()) // 2 - 1) for kind in failing)


def test_the_sole_cause_flag_agrees_with_deleting_the_edited_agents(samples):
    for sample in (sample for sample in samples if sample.planner_fails_by_edit):
        scene = sample.scoring_scene()
        scene["valid"][np.isin(sample.agents.ids, sample.edited_agents)] = False
        scores = PdmScorer(**scene).score(sample.planner_trajectory[None])
        assert sample.planner_fails_only_by_edit == (scores.nc * scores.dac * scores.ttc == 1)[0]
    assert (
        0 < sum(s.planner_fails_only_by_edit for s in samples) < sum(s.planner_fails_by_edit for s in samples)
    )


def test_quotas_of_one_still_give_the_unedited_share():
    unit, unedited = made(make_town_scene(1, 5), 4), 0
    variants = [*unit.variants[:-1], replace(unit.variants[-1], edit=UNEDITED)]
    for index in range(300):
        own = replace(unit, record=UnitRecord(f"scene-{index}", 0, 1), variants=list(variants))
        select(own, 0.2)
        (kept,) = own.variants
        unedited += kept.edit == UNEDITED
    assert 45 < unedited < 75
