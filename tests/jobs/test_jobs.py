import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from label_audit import audit
from poison import Poison
from run_rows import assert_same_rows, rows
from small_run import in_this_process, small_run

from hardmile.engine.logs import find_logs
from hardmile.engine.rendering import project_points
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.scoring import track_plans
from hardmile.engine.shards import read_rollouts, read_samples
from hardmile.engine.storage import HardmileError
from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.demo import demo
from hardmile.pipelines.generate import generate, generation_job
from hardmile.pipelines.ingest import ingest
from hardmile.pipelines.mine import mine
from hardmile.pipelines.reconstruct import reconstruct
from hardmile.pipelines.settings import resolve
from hardmile.pipelines.verify import verify

pytestmark = pytest.mark.usefixtures("shared_ray")
PLAIN = pytest.mark.usefixtures("without_ray")
QUICK = {"planner": "constant_velocity", "renderer": "none", "traffic": "rules"}
ONE = {"scenes": ["town-0-0001"]}  # and so one actor to start


@pytest.fixture(scope="module")
def run(shared_ray, town, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    generate(logs=town, out=out, samples=40, **QUICK)
    return out


@pytest.fixture
def own_planner(tmp_path, monkeypatch):
    """Writes a module in the working folder, and forgets it afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    name = re.sub(r"\W", "_", tmp_path.name)

    def write(body):
        head = "import os\nimport numpy as np\nfrom hardmile.engine.planners import ConstantVelocity\n"
        (tmp_path / f"{name}.py").write_text(head + body)
        return f"{name}:MyPlanner"

    yield write
    sys.modules.pop(name, None)


def test_a_run_holds_what_was_asked_for_and_any_tool_reads_it(run):
    table = pl.read_parquet(run / "samples" / "*.parquet")
    summary = json.loads((run / "summary.json").read_text())
    assert len(table) == table["sample_id"].n_unique() == summary["samples"] == 40
    assert table["trajectory"].to_numpy().shape == (40, 8, 3)
    assert table["source_scene"].value_counts()["count"].max() <= 8
    assert (summary["scenes_read"], summary["failures"]) == (6, len(rows(run, "failures")))
    assert sum(summary["rejected"].values()) == len(rows(run, "rejects"))
    assert summary["stages"]["simulate"]["items"] == summary["rollouts"]
    shares = {name: stage["utilisation"] for name, stage in summary["stages"].items()}
    assert 0.3 < sum(shares.values()) < 1.01 and shares[summary["bottleneck"]] == max(shares.values())
    assert f"The bottleneck is <b>{summary['bottleneck'].title()}" in (run / "report.html").read_text()
    for sample in read_samples(run):
        audit(sample)
    assert verify(run=run, cluster={"workers": 2})["samples"] == 40


def test_each_rollout_is_its_sample_with_the_ego_driving_the_label(run):
    rollouts = {scene.id: scene for scene in read_rollouts(run)}
    for sample in read_samples(run):
        scene = rollouts[sample.sample_id]
        present = NOW + sample.present_step - sample.window_step
        axle = rear_axle_from_center(scene.tracks.poses[scene.ego, present : present + 41])
        tracked = track_plans(sample.ego_history[-1], sample.trajectory[None])[0]
        assert np.allclose(transform(invert(sample.world_from_ego), axle)[:, :2], tracked[:, :2], atol=1e-4)


def test_the_default_traffic_is_learned_and_its_rows_do_not_depend_on_the_workers(town, tmp_path):
    settings = {"logs": town, "planner": "constant_velocity", "renderer": "none", "samples_per_scene": 3}
    with in_this_process():
        generate(out=tmp_path / "1", **settings)
    generate(out=tmp_path / "2", **settings)
    assert set(rows(tmp_path / "1", "samples")["traffic"].to_pylist()) == {"behavior_flow"}
    assert_same_rows(tmp_path / "1", tmp_path / "2")


@PLAIN
def test_raising_samples_extends_a_run(run, town, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    before = json.loads((run / "summary.json").read_text())
    assert generate(logs=town, out=tmp_path / "run", samples=40, **QUICK)["rollouts"] == before["rollouts"]
    after = generate(logs=town, out=tmp_path / "run", samples=70, **QUICK)
    ids = rows(tmp_path / "run", "samples")["sample_id"].to_pylist()
    assert len(set(ids)) == len(ids) == 70 and set(rows(run, "samples")["sample_id"].to_pylist()) < set(ids)
    assert after["failures"] == before["failures"]


@PLAIN
def test_other_settings_or_logs_are_refused_by_name(run, town, tmp_path):
    with pytest.raises(HardmileError, match="seed was 0 and is now 1"):
        generate(logs=town, out=run, seed=1, **QUICK)
    with pytest.raises(HardmileError, match=r"renderer\.name was none and is now auto"):
        generate(logs=town, out=run, planner="constant_velocity", traffic="rules")
    with pytest.raises(HardmileError, match="a run of `generate`"):
        mine(logs=town, out=run, planner="constant_velocity")
    demo(out=tmp_path, town_scenes=1, samples=1, **QUICK)  # the same ids, but longer scenes
    with pytest.raises(HardmileError, match="has changed since scene town-0-0000"):
        generate(logs=tmp_path / "town", out=run, **QUICK)


@PLAIN
def test_a_changed_planner_helper_or_checkpoint_is_refused(town, tmp_path, own_planner):
    name = own_planner(
        "class MyPlanner(ConstantVelocity):\n"
        "    def __init__(self, weights):\n"
        "        import planner_helper\n"
    )
    (tmp_path / "planner_helper.py").write_text("GAIN = 1")
    (tmp_path / "model.bin").write_text("1")
    settings = {"logs": town, "out": "run", "planner": {"name": name, "args": {"weights": "model.bin"}}} | ONE
    assert mine(**settings)["failures"] > 0
    (tmp_path / "model.bin").write_text("2")
    with pytest.raises(HardmileError, match=r"planner\.weights\.weights was"):
        mine(**settings)
    (tmp_path / "planner_helper.py").write_text("GAIN = 2")
    with pytest.raises(HardmileError, match=r"planner\.code\.planner_helper was"):
        mine(**settings)


def test_the_documented_planner_runs(town, own_planner):
    page = (Path(__file__).parents[2] / "docs" / "planners.md").read_text()
    name = own_planner(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    summary = generate(logs=town, out="run", planner=name, renderer="none", traffic="rules", samples=6, **ONE)
    assert summary["samples"] == 6 and "planner_error" not in summary["rejected"]


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("def plan(self, batch): raise KeyError('oops')", "no usable plan.*KeyError: 'oops'"),
        ("def __init__(self): raise KeyError('oops')", "did not start.*oops"),
    ],
)
def test_a_broken_planner_fails_the_job_and_can_be_mended_in_place(town, own_planner, method, message):
    name = own_planner(f"class MyPlanner(ConstantVelocity):\n    {method}\n")
    with pytest.raises(HardmileError, match=message):
        mine(logs=town, out="run", planner=name, **ONE)
    with in_this_process():
        assert mine(logs=town, out="run", planner="constant_velocity", **ONE)["scenes_read"] == 1


def test_scenes_that_keep_failing_are_set_aside_with_their_causes_until_the_next_run(town, tmp_path):
    settings = {"logs": town, "out": tmp_path, "samples": 12, "cluster.workers": 1} | QUICK
    job = generation_job(resolve(GenerateConfig, settings))
    summary = replace(job, stages=[Poison(tmp_path / "mark"), *job.stages]).run()
    died, raised = (summary["set_aside"].pop(f"town-0-000{index}") for index in (1, 2))
    assert "died 3 times, the last in poison: a crash" in died and raised.endswith("KeyError: 'oops'\n")
    assert (summary["samples"], summary["scenes_read"], summary["set_aside"]) == (12, 4, {})
    assert "Scenes set aside: 2" in (tmp_path / "report.html").read_text()
    with in_this_process():
        summary = generate(**settings | {"samples": 18})
    assert (summary["scenes_with_samples"], summary["set_aside"]) == (6, {})


@PLAIN
def test_a_bad_file_is_skipped_with_a_row_and_taken_once_it_is_whole(real_data, tmp_path):
    for folder in sorted((real_data / "av2" / "train").iterdir())[:2]:
        shutil.copytree(folder, tmp_path / "logs" / folder.name, copy_function=shutil.copyfile)
    file = sorted(tmp_path.glob("logs/*/scenario_*"))[0]
    whole = file.read_bytes()
    file.write_bytes(whole[:999])
    summary = generate(logs=tmp_path / "logs", out=tmp_path / "run", samples_per_scene=3, **QUICK)
    assert (summary["scenes_read"], summary["scenes_skipped"], summary["samples"]) == (1, 1, 3)
    assert str(file) in rows(tmp_path / "run", "rejects")["file"].to_pylist()
    file.write_bytes(whole)
    summary = generate(logs=tmp_path / "logs", out=tmp_path / "run", samples_per_scene=3, **QUICK)
    assert (summary["scenes_read"], summary["scenes_skipped"], summary["samples"]) == (2, 0, 6)


@PLAIN
def test_a_job_that_reads_no_scene_fails(tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "sd_waymo_v1.2_abc.pkl").write_bytes(b"\x80\x04")
    with pytest.raises(HardmileError, match=r"no scene could be read.*abc\.pkl"):
        ingest(logs=tmp_path / "logs", out=tmp_path / "store")


def test_an_ingested_store_and_one_worker_give_the_same_rows(run, town, tmp_path):
    assert ingest(logs=town, out=tmp_path / "store")["scenes_read"] == 6
    assert len(find_logs(tmp_path / "store").entries) == 6
    settings = {"samples": 40, "cluster.workers": 1, "shard_mb": 0} | QUICK
    generate(logs=tmp_path / "store", out=tmp_path / "run", **settings)
    assert_same_rows(tmp_path / "run", run)


@PLAIN
def test_a_users_edit_runs_and_a_shortfall_is_reported(town, tmp_path, capsys):
    (tmp_path / "edits.yaml").write_text(
        "edits:\n- name: cone\n  constraints:\n"
        "  - {agent: c, lifecycle: ENTER, category: traffic_cone, ahead_m: 45}"
    )
    summary = generate(
        logs=town,
        out=tmp_path / "run",
        edits=tmp_path / "edits.yaml",
        scenes=["town-0-0000"],
        samples=900,
        **QUICK,
    )
    assert 0 < summary["samples"] <= summary["failures"]  # a fixed edit gives one sample a window at most
    assert (
        summary["shortfall"] == 900 - summary["samples"] and "short of samples=900" in capsys.readouterr().out
    )
    assert set(rows(tmp_path / "run", "samples")["edit"].to_pylist()) == {"cone"}


def test_the_demo_renders_layouts_that_match_their_boxes_and_splats(tmp_path):
    renderer = {"frames": 2, "width": 96, "passes": 2, "min_coverage": 0.5}
    demo(out=tmp_path, town_scenes=2, samples=8, renderer=renderer, traffic="rules")
    checked, samples = 0, list(read_samples(tmp_path))
    assert {(s.source_scene, s.renderer, len(s.cameras), len(s.lidars)) for s in samples} == {
        ("town-0-0000", "layout", 12, 2),
        ("town-0-0001", "splat", 12, 2),
    }
    for sample in (sample for sample in samples if sample.renderer == "layout"):
        for frame in (frame for frame in sample.cameras if frame.time_s == 0):
            agents, seen = sample.agents, frame.agent_indices()
            for agent in np.unique(seen[seen >= 0]):
                center = np.append(agents.poses[agent, NOW, :2], agents.sizes_m[agent, 2] / 2)
                u, v, depth_m = project_points(frame.camera, center[None])[0]
                if depth_m > 5 and 0 <= u < frame.camera.width and 0 <= v < frame.camera.height:
                    assert seen[int(v), int(u)] == agent or 0 < frame.depth_m()[int(v), int(u)] < depth_m
                    checked += 1
    assert checked > 10

    # Its town also serves `reconstruct`, whose work a later run takes over.
    made, logs = tmp_path / "made", tmp_path / "town"
    summary = reconstruct(logs=logs, out=made, width=64, passes=2, holdout_every=8)
    assert (summary["scenes_read"], summary["skipped"]) == (1, {"no_sensor": 1})
    assert summary["train_psnr"] > 18 and summary["holdout_psnr"] > 16 and summary["seconds"] > 0
    assert (made / "reconstructions" / "town-0-0001" / "scene.ply").read_bytes().startswith(b"ply")
    with pytest.raises(HardmileError, match="passes was 2 and is now 3"):
        reconstruct(logs=logs, out=made, width=64, passes=3, holdout_every=8)
    renderer |= {"name": "splat", "reconstructions": made, "assets": made}
    later = small_run(
        tmp_path, [], quota=1, logs=logs, out=tmp_path / "later", renderer=renderer, traffic="rules"
    )
    assert [s.renderer for s in read_samples(later)] == ["splat"] and not later.has("reconstructions")


@PLAIN
def test_a_camera_planner_gets_logged_frames_to_mine_and_layout_frames_if_asked(real_data, own_planner):
    name = own_planner(
        "class MyPlanner(ConstantVelocity):\n"
        "    sensors, sensor_frames = ('CAM_FRONT',), 2\n"
        "    def plan(self, batch):\n"
        "        for one in batch:\n"
        "            assert [f.camera.name for f in one.frames.cameras] == ['CAM_FRONT'] * 2\n"
        "            assert one.frames.cameras[1].rgb().any() and not one.frames.lidars\n"
        "        return super().plan(batch)\n"
    )
    logs = {"logs": real_data / "nuscenes", "maps": real_data / "scenarionet", "scenes": ["scene-0916"]}
    with pytest.raises(HardmileError, match="pass renderer=splat"):
        generate(out="run", planner=name, renderer="none", **logs)
    summary = generate(out="run", planner=name, renderer="layout", samples=4, **logs)
    assert summary["samples"] == 4 and "planner_error" not in summary["rejected"]
    assert len(set(rows(Path("run"), "failures")["source_ego"].to_pylist())) == 1


@PLAIN
def test_a_run_inside_its_logs_can_be_extended(town, tmp_path):
    shutil.copyfile(town / "0.parquet", tmp_path / "z.parquet")
    for samples in (3, 6):
        assert generate(logs=tmp_path, out=tmp_path / "out", samples=samples, **QUICK)["samples"] == samples


@PLAIN
def test_an_edit_that_applies_nowhere_fails_the_job(town, tmp_path):
    edits = tmp_path / "edits.yaml"
    edits.write_text("edits: {name: a, scene: mistyped, constraints: {agent: lead, speed: hard_brake}}")
    with pytest.raises(HardmileError, match="no edit applies to any window"):
        generate(logs=town, out=tmp_path / "run", edits=edits, scenes=["town-0-0000"], **QUICK)


def test_a_plan_that_does_not_fit_is_refused_and_a_dry_run_writes_nothing(town, tmp_path, capsys):
    settings = {"logs": town, "out": tmp_path / "run", "samples": 40} | QUICK
    plan = generate(dry_run=True, **settings)
    assert plan["fits"] and (plan["scenes"], plan["samples"]) == (6, 40) and 0 < plan["hours"] < 0.1
    assert "simulate" in capsys.readouterr().out
    assert not generate(dry_run=True, cluster="h100", **settings | {"renderer": "auto"})["fits"]
    assert not list(tmp_path.iterdir())
    with pytest.raises(HardmileError, match=r"needs 2 GPUs in all.*has 1 x \(2 CPU, 1 GPU"):
        generate(**settings | {"planner.gpus": 1})


@PLAIN
def test_logs_added_later_are_picked_up_and_shards_have_the_chosen_size(town, tmp_path):
    settings = {"logs": tmp_path / "logs", "out": tmp_path / "run", "samples_per_scene": 4, "shard_mb": 1}
    (tmp_path / "logs").mkdir()
    for files, samples in ((["0.parquet"], 4), ([f"{index}.parquet" for index in range(1, 6)], 24)):
        for name in files:
            shutil.copyfile(town / name, tmp_path / "logs" / name)
        summary = generate(**settings, **QUICK)
        assert summary["samples"] == samples
    assert 2 < len(summary["shards"]) < 6
