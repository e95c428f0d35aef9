"""`generate` with a world model: in this process, and through gangs on Ray."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from label_audit import audit
from PIL import Image
from run_rows import assert_same_rows, rows
from served_world import open_to_die_once, random_world
from small_run import small_run
from stand_in_world import Tracer, Unreliable, open_tracer

from hardmile.actors.capacity import Resources
from hardmile.actors.serving import GangFailed, ServedModel
from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.logs import find_logs
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category
from hardmile.engine.shards import RunFolder, read_samples
from hardmile.engine.storage import BadInput, Folder, HardmileError
from hardmile.engine.town import make_town_scene, photographed
from hardmile.engine.world_model.model import WorldModel
from hardmile.pipelines.generate import generate
from hardmile.pipelines.report import write_report
from hardmile.pipelines.resuming import mended_scenes

WIRING = "hardmile.pipelines.world_renderer"
SMALL = {"traffic": "rules", "renderer": "world", "renderer.width": 48, "stand_ins": False}
PARKED = "constraints: {agent: van, lifecycle: ENTER, ahead_m: [45, 55]%s}"


class Sighted:
    frame, horizon_s, step_s = "ego", 4.0, 0.5
    sensors, sensor_frames = ("CAM_BACK",), 4

    def plan(self, observations):
        """Races ahead on any rendered picture."""
        assert all(len(one.frames.cameras) == 4 for one in observations)
        speeds = [one.ego[3] + 30 * (one.frames.cameras[0].camera.width == 48) for one in observations]
        return np.array(speeds)[:, None, None] * np.outer(np.arange(1, 9) / 2, [1, 0, 0])


class Scanning(Sighted):
    sensors = ("LIDAR_TOP",)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    whole = make_town_scene(0, 1)
    short = replace(whole, tracks=whole.tracks.during(0, 81), lights=whole.lights.during(0, 81))
    return photographed(short, tmp_path_factory.mktemp("pictures"), 32)


@pytest.fixture
def run_here(tmp_path, scene, monkeypatch):
    """With `model` in the place of the gangs."""

    def run(model, scenes=(scene,), edit=None, quota=2, **settings):
        if edit:
            settings["edits"] = edit_file(tmp_path, edit)
        with monkeypatch.context() as patch:
            patch.setattr(f"{WIRING}.ServedModel", lambda *_: model)
            return small_run(tmp_path, scenes, quota=quota, **SMALL | settings)

    return run


def edit_file(folder, text):
    (folder / "edits.yaml").write_text(f"edits: {{name: own, failures: [none, collision, off_road], {text}}}")
    return folder / "edits.yaml"


def test_samples_are_anchored_before_their_frames_and_name_their_weights(run_here):
    run = run_here(Tracer(), edit=PARKED % "", quota=5)
    samples = list(read_samples(run))
    assert sorted(sample.edit for sample in samples) == ["own"] * 4 + ["unedited"]
    for sample in samples:
        audit(sample)
        assert (sample.renderer, len(sample.cameras), sample.lidars) == ("world", 6, ())
        assert sample.renderer_weights == f"tiny {run.read_json('run.json')['identity']['renderer.weights']}"
        assert sample.window_step - 15 <= sample.anchor_step < sample.present_step
    write_report(run)
    page = run.open("report.html").read().decode()
    assert "a proof of the controls, from the log" in page and "data:image/jpeg" in page


def test_another_vehicle_as_ego_has_no_anchor(run_here):
    samples = list(read_samples(run_here(Tracer(), stand_ins=True)))
    assert {sample.source_ego == "ego" for sample in samples} >= {False}
    assert all((sample.anchor_step >= 0) == (sample.source_ego == "ego") for sample in samples)


def test_a_camera_planner_gets_controls_and_even_its_oldest_frame_is_generated(run_here):
    model = Tracer()
    run = run_here(model, edit=PARKED % "" + ", time_s: 2.5", planner=f"{__name__}:Sighted")
    samples = [sample for sample in read_samples(run) if sample.edit == "own"]
    assert samples and all(s.planner_fails_unedited and not s.planner_fails_by_edit for s in samples)
    assert all(len(s.cameras) == 24 and 0 <= s.anchor_step < s.present_step - 15 for s in samples)
    with_van = next(asked for asked in model.asked if "van" in asked.script.agents.ids)
    assert with_van.hole.any() and with_van.script.agents.valid[-1].all()


def test_a_reference_image_is_pasted_over_its_agent_and_its_content_decides_a_resume(run_here, tmp_path):
    Image.new("RGB", (20, 10), (9, 200, 9)).save(tmp_path / "van.png")
    model, edit = Tracer(), PARKED % ", image: van.png"
    sample, _ = read_samples(run_here(model, edit=edit))
    assert json.loads(sample.constraints)[-1]["identity"] == "image"
    assert np.allclose(
        sample.agents.sizes_m[sample.agents.ids.index("van")], TYPICAL_SIZE_M[Category.VEHICLE]
    )
    cue, script = model.asked[0].cue, model.asked[0].script
    left, top, right, bottom = script.rectangles(script.agents.ids.index("van"))[0, -1]
    assert cue.mask[0, -1, top:bottom, left:right].sum() == cue.mask[:, -1].sum() > 0
    assert (cue.pictures[cue.mask] == (9, 200, 9)).all()

    (tmp_path / "van.png").rename(tmp_path / "moved.png")
    run_here(model, edit=(edit := edit.replace("van.png", "moved.png")))
    Image.new("RGB", (20, 10), (200, 9, 9)).save(tmp_path / "moved.png")
    with pytest.raises(HardmileError, match="other settings: edits was"):
        run_here(model, edit=edit)
    for renderer in ("auto", "none", "cosmos"):
        with pytest.raises(HardmileError, match=f"`image`, which renderer={renderer} cannot show"):
            run_here(model, edit=edit, renderer=renderer)


def test_a_swap_takes_an_image_and_a_bad_one_is_named(tmp_path):
    def read(name):
        return read_edit_file(edit_file(tmp_path, f"swap: [lead, {{agent: Parked, image: {name}}}]"))

    cut_out = Image.new("RGBA", (40, 40))
    cut_out.save(tmp_path / "clear.png")
    cut_out.paste((1, 2, 3, 255), (5, 5, 25, 15))
    cut_out.save(tmp_path / "car.png")
    cut_out.crop((0, 0, 9, 9)).save(tmp_path / "dot.png")
    (tmp_path / "text.png").write_text("a car")
    (tmp_path / "half.png").write_bytes((tmp_path / "car.png").read_bytes()[:60])

    (template,) = read("car.png").templates
    ((agent, reference),) = template.references
    assert (template.swapped, agent, reference.pixels.shape) == (("lead", "parked"), "parked", (10, 20, 3))
    causes = {
        "gone": "absent",
        "text": "not a JPEG",
        "half": "truncated",
        "clear": "transparent",
        "dot": "4 x 4",
    }
    for name, cause in causes.items():
        with pytest.raises(BadInput, match=rf"edits.yaml: line 1: image .*{name}.png: .*{cause}"):
            read(f"{name}.png")


def test_an_edit_that_the_rendered_cameras_miss_is_refused(run_here, scene, tmp_path):
    files = tuple(file for file in scene.sensors.files if file.sensor == "CAM_BACK")
    rearward = replace(scene, sensors=replace(scene.sensors, files=files))
    assert not list(read_samples(run_here(Tracer(), [rearward], PARKED % "" + ", time_s: 2.5")))
    assert "van is before none of the cameras" in rows(tmp_path / "run", "rejects")["cause"].to_pylist()


def test_a_video_that_a_guardrail_refuses_costs_only_its_sample(run_here, tmp_path):
    class Guarded(Tracer):
        def generate(self, *request):
            video = super().generate(*request)
            if len(self.asked) == 1:
                raise BadInput("Cosmos", "blocked", "guardrail")
            return video

    assert len(list(read_samples(run_here(Guarded(), edit=PARKED % "")))) == 1
    assert rows(tmp_path / "run", "rejects")["reason"].to_pylist().count("guardrail") == 1


def test_cosmos_takes_a_folder_and_is_never_anchored(run_here, tmp_path, monkeypatch):
    opened, model = [], Tracer(layout="scenario", inpaints=False)
    monkeypatch.setattr(f"{WIRING}.weights_identity", lambda weights: opened.append(weights) or "abc")
    run = run_here(model, renderer="cosmos", **{"renderer.weights": str(tmp_path)})
    assert opened == [f"cosmos:{tmp_path}"] and all(asked.anchor is None for asked in model.asked)
    assert {(s.renderer, s.renderer_weights) for s in read_samples(run)} == {("cosmos", "cosmos abc")}


def test_real_logs_get_tiny_only_when_asked(run_here, scene):
    real = [replace(scene, dataset="av2")]
    with pytest.raises(HardmileError, match="not from the sample town"):
        run_here(Tracer(), real)
    assert list(read_samples(run_here(Tracer(), real, **{"renderer.weights": "tiny"})))


def test_a_planner_whose_sensors_cannot_be_rendered_is_refused(run_here):
    with pytest.raises(HardmileError, match="reads LIDAR_TOP, and a world model makes no LiDAR"):
        run_here(Tracer(), planner=f"{__name__}:Scanning")
    with pytest.raises(HardmileError, match="reads CAM_BACK, and this world model renders only CAM_FRONT"):
        run_here(Tracer(front_only=True), planner=f"{__name__}:Sighted")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"renderer": "splat", "renderer.weights": "tiny"},
            "no use for renderer.weights; pass renderer=world",
        ),
        ({"renderer": "cosmos", "renderer.ranks": 2}, "no use for renderer.ranks"),
        ({"renderer.ranks": 2, "renderer.gpus": 0.5}, "is for each rank"),
        ({"renderer.weights": "nowhere"}, "nowhere does not exist"),
        ({"renderer.weights": "cosmos"}, "goes with renderer=cosmos"),
    ],
)
def test_wrong_settings_are_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(HardmileError, match=message):
        generate(logs="logs", planner="pdm_closed", out=tmp_path / "run", **SMALL | settings)
    assert not (tmp_path / "run").exists()


def assert_nothing_is_reserved():
    import ray

    assert {group["state"] for group in ray.util.placement_group_table().values()} <= {"REMOVED"}
    deadline = time.monotonic() + 60
    while ray.available_resources().get("GPU") != 1:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_gang_outlives_a_late_rank_gives_up_on_a_fatal_video_and_is_freed_by_ctrl_c(shared_ray, tmp_path):
    served = ServedModel(Unreliable, ranks=2, gpus=0.5, deadline_s=3)
    with pytest.raises(KeyboardInterrupt), served.serving(Resources()):
        first = served.generate()
        assert (served.conventions, served.generate()) == ("its conventions", first)
        assert served.generate("hang", tmp_path / "once") != first
        with pytest.raises(GangFailed, match="failed 3 times on one video"):
            served.generate("die")
        raise KeyboardInterrupt
    assert_nothing_is_reserved()


def test_gangs_work_side_by_side_and_a_refusal_keeps_its_reason(shared_ray):
    served = ServedModel(Unreliable, gpus=0.5)
    with served.serving(Resources(least=2)), ThreadPoolExecutor(2) as clients:
        before = set(clients.map(served.generate, ["answer"] * 4))
        with pytest.raises(BadInput) as refusal:
            served.generate("refuse")
        assert refusal.value.reason == "a_reason"
        assert len(before) == 2 and {served.generate(), served.generate()} == before
    assert_nothing_is_reserved()


def through_ray(folder, **settings):
    logs, out = folder / "logs", folder / "served"
    generate(logs=logs, out=out, planner="constant_velocity", samples_per_scene=2, **SMALL | settings)
    assert_nothing_is_reserved()
    return out


def test_two_gangs_give_the_rows_of_one_process(shared_ray, run_here, scene, tmp_path, monkeypatch):
    run_here(Tracer(), [scene, replace(scene, id="unpictured", sensors=None)])
    monkeypatch.setattr(f"{WIRING}.open_on_rank", open_tracer)
    assert_same_rows(through_ray(tmp_path, **{"renderer.gangs": 2}), tmp_path / "run")


@pytest.mark.long
def test_a_sharded_gang_whose_rank_is_killed_restarts_and_gives_one_processs_frames(
    shared_ray, run_here, tmp_path, monkeypatch
):
    random_world().save(Folder.at(tmp_path), "random.safetensors")
    settings = {"renderer.weights": str(tmp_path / "random.safetensors"), "renderer.ranks": 2}
    alone = run_here(WorldModel.load(tmp_path / "random.safetensors"), **settings)
    monkeypatch.setattr(f"{WIRING}.open_on_rank", partial(open_to_die_once, tmp_path / "killed"))
    found, expected = (
        np.array([[frame.rgb() for frame in sample.cameras] for sample in read_samples(run)], int)
        for run in (through_ray(tmp_path, **settings), alone)
    )
    assert (tmp_path / "killed").exists() and found.shape == (2, 6, 27, 48, 3)
    assert abs(found - expected).mean() < 0.2 * abs(expected[0] - expected[1]).mean()


def test_nothing_in_the_making_marks_an_unedited_sample(run_here):
    model = Tracer()
    samples = list(read_samples(run_here(model, edit=PARKED % "", quota=5)))
    assert {sample.edit for sample in samples} == {"own", "unedited"}
    assert {sample.present_step - sample.anchor_step for sample in samples} == {15}
    assert all(asked.hole.any() for asked in model.asked)


def test_a_scene_whose_pictures_were_away_is_taken_when_they_are_back(run_here, scene, tmp_path):
    pictures = Path(scene.sensors.files[0].path).parent
    away = pictures.rename(tmp_path / "away")
    try:
        run = RunFolder(run_here(Tracer()), "generate")
        entries = find_logs(tmp_path / "logs").entries
        assert not mended_scenes(run, entries, run.committed())
    finally:
        away.rename(pictures)
    assert mended_scenes(run, entries, run.committed()) == {scene.id}
