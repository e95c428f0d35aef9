from collections import Counter

import pytest
from label_audit import audit

from hardmile.engine.shards import read_samples
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.generate import generate

pytestmark = pytest.mark.usefixtures("shared_ray")
QUICK = {"planner": "constant_velocity", "renderer": "none"}


@pytest.mark.parametrize(("traffic", "share"), [("rules", 1), ("behavior_flow", 1 / 8)])
def test_argoverse_gives_many_varied_and_verified_samples(real_data, tmp_path, traffic, share):
    """The learned model takes minutes over the default quota, so it gets a share of it."""
    quota = int(share * GenerateConfig.samples_per_scene)
    generate(logs=real_data / "av2", out=tmp_path, traffic=traffic, samples_per_scene=quota, **QUICK)
    scenes, kinds, by_edit = Counter(), Counter(), 0
    for index, sample in enumerate(read_samples(tmp_path)):
        if index % 5 == 0 or share < 1:
            audit(sample)
        scenes[sample.source_scene] += 1
        kinds[sample.failure] += 1
        by_edit += sample.planner_fails_by_edit
    total = scenes.total()
    assert set(scenes) <= {folder.name for folder in (real_data / "av2" / "train").iterdir()}
    assert total >= 2000 * share and len(scenes) >= 30 and max(scenes.values()) <= total / 10
    assert len(kinds) == 5 and min(kinds.values()) >= 50 * share
    assert by_edit >= total / 2


@pytest.mark.parametrize("source", ["av2_sensor", "scenarionet", "nuscenes"])
def test_the_other_formats_give_verified_samples(real_data, tmp_path, source):
    borrowed = {"maps": real_data / "scenarionet", "scenes": ["scene-0916"]} if source == "nuscenes" else {}
    assert generate(logs=real_data / source, out=tmp_path, samples=30, **QUICK, **borrowed)["samples"] == 30
    for sample in read_samples(tmp_path):
        audit(sample)
