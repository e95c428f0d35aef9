from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from hardmile.engine.shards import UnitRecord
from hardmile.pipelines.quotas import MOST_PER_UNIT, next_quotas


def run(capacities, total, per_scene=80, records=()):
    """Rounds over scenes that can each give so many samples in all."""
    records = list(records)
    while True:
        made = Counter()
        for record in records:
            made[record.scene] += record.counts["samples"]
        quotas = next_quotas(list(capacities), records, set(), total, per_scene)
        if not quotas:
            return made, records
        for scene, quota in quotas.items():
            assert 0 < quota <= MOST_PER_UNIT
            given = Counter(samples=min(quota, capacities[scene] - made[scene]))
            records.append(UnitRecord(scene, sum(r.scene == scene for r in records), quota, counts=given))


capacities = st.dictionaries(st.text("abcdef", min_size=1, max_size=3), st.integers(0, 900), min_size=1)


@given(capacities, st.integers(1, 3000), st.integers(0, 1000))
def test_a_request_is_met_exactly_and_evenly_or_the_scenes_run_out(capacities, total, more):
    made, records = run(capacities, total)
    assert made.total() == min(total, sum(capacities.values()))
    assert all(made[scene] >= min(capacities[scene], max(made.values()) - 1) for scene in capacities)
    assert run(capacities, total + more, records=records)[0].total() == min(
        total + more, sum(capacities.values())
    )


@given(capacities, st.integers(1, 700))
def test_without_a_request_each_scene_gives_its_share(capacities, per_scene):
    made, _ = run(capacities, None, per_scene)
    assert all(made[scene] == min(capacity, per_scene) for scene, capacity in capacities.items())
