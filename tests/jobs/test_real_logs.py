from collections import Counter

import pytest
from label_audit import audit

from hardmile.engine.shards import read_samples
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.generate import generate

pytestmark = pytest.mark.usefixtures("without_ray")
QUICK = {"planner": "constant_velocity", "renderer": "none"}
SHARE = 1 / 8  # of the default quota, which takes minutes


@pytest.mark.parametrize("traffic", ["rules", "behavior_flow"])
def test_argoverse_gives_many_varied_and_verified_samples(real_data, tmp_path, traffic):
    quota = int(SHARE * GenerateConfig.samples_per_scene)
    generate(logs=real_data / "av2", out=tmp_path, traffic=traffic, samples_per_scene=quota, **QUICK)
    scenes, kinds, by_edit = Counter(), Counter(), 0
    for sample in read_samples(tmp_path):
        audit(sample)
        scenes[sample.source_scene] += 1
        kinds[sample.failure] += 1
        by_edit += sample.planner_fails_by_edit
    total = scenes.total()
    assert set(scenes) <= {folder.name for folder in (real_data / "av2" / "train").iterdir()}
    assert total >= 2000 * SHARE and len(scenes) >= 30 and max(scenes.values()) <= total / 10
    assert len(kinds) == 5 and min(kinds.values()) >= 50 * SHARE
    assert by_edit >= total / 2


@pytest.mark.parametrize(("source", "least"), [("av2_sensor", 8), ("scenarionet", 16), ("nuscenes", 4)])
def test_the_other_formats_give_verified_samples(real_data, tmp_path, source, least):
    borrowed = {"maps": real_data / "scenarionet", "scenes": ["scene-0916"]} if source == "nuscenes" else {}
    summary = generate(logs=real_data / source, out=tmp_path, samples_per_scene=4, **QUICK, **borrowed)
    assert summary["samples"] >= least
    for sample in read_samples(tmp_path):
        audit(sample)
