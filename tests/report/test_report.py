import base64
import hashlib
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from PIL import Image
from small_run import small_run

from hardmile.engine.editing.diagnosis import Failure
from hardmile.engine.scene.constraints import MetaAction, SpeedIntent
from hardmile.engine.scene.geometry import center_from_rear_axle, invert, transform, wrap_angle
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Lights, RoadMap
from hardmile.engine.shards import SAMPLES, read_samples
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene
from hardmile.pipelines.report import tables, wording, write_report
from hardmile.pipelines.report.birds_eye import ABSENT, _lines
from hardmile.pipelines.report.pictures import camera_views

MARKUP = "</script><!--<img src=x onerror=boom()>\"'&{{7*7}}"


class Page(HTMLParser):
    """A run's report, freshly written."""

    def __init__(self, run):
        super().__init__()
        self.tags, self.text, self.blocks = [], "", []
        write_report(run)
        self.path = Path(run.path, "report.html")
        self.feed(self.path.read_text())
        data = [json.loads(text) for _, attributes, text in self.blocks if "type" in attributes]
        ids = [attributes["id"].removeprefix("sample-") for tag, attributes in self.tags if tag == "article"]
        self.animations = dict(zip(ids, data, strict=False))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem in ("script", "style"):
            self.blocks.append((*self.tags[-1], data))
        else:
            self.text += data


@pytest.fixture(scope="module")
def scenes():
    """Two of the town, with markup in the first one's ids."""
    first, second = make_town_scene(0, 0), make_town_scene(0, 1)
    tracks = replace(first.tracks, ids=tuple(MARKUP + agent for agent in first.tracks.ids))
    return [replace(first, id=MARKUP, tracks=tracks), second]


@pytest.fixture(scope="module")
def run(tmp_path_factory, scenes):
    return small_run(tmp_path_factory.mktemp("report"), scenes, quota=5)


@pytest.fixture(scope="module")
def page(run):
    return Page(run)


def poses_of(agent):
    whole = np.frombuffer(base64.b64decode(agent["poses"]), "<i2").reshape(66, 3)
    return whole / [100, 100, 1000], whole[:, 0] != ABSENT


def assert_same_poses(drawn, expected):
    np.testing.assert_allclose(drawn[:, :2], expected[:, :2], atol=0.006)
    np.testing.assert_allclose(wrap_angle(drawn[:, 2] - expected[:, 2]), 0, atol=0.001)


def test_the_page_needs_nothing_else_and_its_policy_allows_only_itself(page):
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")
    ]
    assert any(link.startswith("data:image/png") for link in links)
    assert all(link.startswith(("data:", "#")) for link in links)
    assert not any("style" in attributes for _, attributes in page.tags)

    (policy,) = (attributes["content"] for _, attributes in page.tags if "http-equiv" in attributes)
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    code = {tag: text for tag, attributes, text in page.blocks if "type" not in attributes}
    assert set(code) == {"style", "script"}
    for tag, text in code.items():
        assert (
            f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
            in policy
        )
        assert not re.search(r"https?:|url\(|@import|fetch\(|innerHTML", text)


def test_ids_stay_text(page):
    assert MARKUP in page.text and MARKUP not in page.path.read_text()
    assert not any(key.startswith("on") for _, attributes in page.tags for key in attributes)
    assert any(a["id"].startswith(MARKUP) for animation in page.animations.values() for a in animation["log"])


def test_the_edit_is_drawn_where_the_sample_has_it(run, page):
    samples = list(read_samples(run))
    assert len(samples) > 5 and set(page.animations) == {sample.sample_id for sample in samples}
    for sample in samples:
        animation = page.animations[sample.sample_id]
        for key, plan in (("label", sample.trajectory), ("plan", sample.planner_trajectory)):
            assert_same_poses(np.reshape(animation[key], (8, 3)) / [100, 100, 1000], plan)
        (ego,) = (agent for agent in animation["edit"] if agent["ego"])
        assert_same_poses(poses_of(ego)[0][:16], center_from_rear_axle(sample.ego_history[:, :3]))

        drawn = {agent["id"]: agent for agent in animation["edit"]}
        for index, name in enumerate(sample.agents.ids):
            valid = sample.agents.valid[index]
            if name not in drawn:
                assert not valid[15] or np.hypot(*sample.agents.poses[index, 15, :2]) > 30
                continue
            poses, present = poses_of(drawn[name])
            assert (present == valid).all()
            assert_same_poses(poses[valid], sample.agents.poses[index, valid])
            assert bool(drawn[name]["tag"]) == (name in sample.edited_agents)
            assert drawn[name]["culprit"] == (name == sample.planner_failure_agent)

        boundaries = [*sample.map.left_boundaries, *sample.map.right_boundaries]
        for line, boundary in zip(animation["boundaries"], boundaries, strict=True):
            line = shapely.LineString(np.reshape(line, (-1, 2)) / 100)
            assert line.hausdorff_distance(shapely.LineString(boundary)) < 0.06
        assert [list(map(int, states)) for states in animation["lights"]] == sample.lights.states.tolist()


def test_the_log_is_on_the_same_clock_and_in_the_same_frame(run, page, scenes):
    for sample in read_samples(run):
        (scene,) = (scene for scene in scenes if scene.id == sample.source_scene)
        log = scene.tracks.during(sample.present_step - 15, 66)
        agents = page.animations[sample.sample_id]["log"]
        assert [agent["id"] for agent in agents if agent["ego"]] == [sample.source_ego]
        for agent in agents:
            (poses, present), index = poses_of(agent), log.ids.index(agent["id"])
            assert (present == log.valid[index]).all()
            assert_same_poses(
                poses[present], transform(invert(sample.world_from_ego), log.poses[index, present])
            )


def test_the_choice_is_spread_and_ignores_the_shards_names(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "SAMPLES_SHOWN", 4)
    copy = Path(shutil.copytree(run.path, tmp_path / "run"))
    before = Page(Folder.at(copy))
    chosen = list(read_samples(run, before.animations))
    assert len(chosen) == 4 and len({sample.source_scene for sample in chosen}) == 2
    assert len({sample.edit for sample in chosen}) >= 3

    html = before.path.read_text()
    for new, name in enumerate(reversed((run / SAMPLES.name).names())):
        for shard in list(copy.glob(f"*/{name}")):
            shard.rename(shard.with_name(f"{new}.parquet"))
    assert Page(Folder.at(copy)).path.read_text() == html


def test_a_mine_run_has_failures_and_no_samples(tmp_path):
    run = small_run(tmp_path, job="mine", stand_ins=False)
    page, summary = Page(run), run.read_json("summary.json")
    assert summary["failures"] and not page.animations and "Rollouts" not in page.text
    for kind, count in summary["failure_kinds"].items():
        assert f"{count} {kind.replace('_', ' ')}" in page.text


def test_a_run_without_frames(tmp_path):
    page = Page(small_run(tmp_path, quota=1, renderer="none", stand_ins=False))
    assert len(page.animations) == 1 and not any(tag in ("img", "select") for tag, _ in page.tags)


@pytest.mark.parametrize("job", ["generate", "mine"])
def test_a_run_with_no_window(tmp_path, scenes, job):
    scene = scenes[1]
    still = np.repeat(scene.tracks.poses[:, :1], scene.tracks.steps, axis=1) + np.array([5000.0, 0.0, 0.0])
    tracks = replace(scene.tracks, poses=still * scene.tracks.valid[..., None])
    page = Page(small_run(tmp_path, [replace(scene, tracks=tracks)], job))
    assert "No window was planned" in page.text and not page.animations


@pytest.mark.parametrize("job", ["generate", "mine"])
def test_skipped_scenes_are_named_up_to_a_cap(tmp_path, scenes, job, monkeypatch):
    monkeypatch.setattr(tables, "SKIPS_SHOWN", 2)
    (tmp_path / "logs").mkdir()
    for name in ("<b>cut.parquet", "z.parquet"):
        (tmp_path / "logs" / name).write_bytes(b"PAR1")
    run = small_run(tmp_path, [replace(scenes[0], map=RoadMap.from_lanes(), lights=Lights())], job)
    page = Page(run)
    assert "No scene could be read" in page.text and "The first 2 of 3" in page.text
    assert MARKUP in page.text and str(tmp_path / "logs" / "<b>cut.parquet") in page.text
    assert "z.parquet" not in page.text
    for reason in run.read_json("summary.json")["skipped"]:
        assert wording.REJECT_MEANINGS[reason] in page.text


def test_every_reason_and_edit_is_counted(run, page):
    text = " ".join(page.text.split())
    for reason, count in run.read_json("summary.json")["rejected"].items():
        assert f"{reason} {count} {wording.REJECT_MEANINGS[reason]}" in text
    edits = [sample.edit for sample in read_samples(run)]
    assert all(f"{wording.words(edit)} {edits.count(edit)} " in text for edit in edits)


def test_every_diagnosis_and_intent_has_words():
    assert set(wording._DIAGNOSES) == set(Failure) == {*wording.FAILURE_MEANINGS, "none"}
    assert {intent.name.lower() for intent in (*MetaAction, *SpeedIntent)} <= set(wording._DEEDS)


def test_constraints_are_told_on_the_samples_clock():
    constraints = [
        {"agent": "new", "start_s": -1.5, "end_s": -1.5, "lifecycle": "enter", "spawn": {"speed_mps": 8.0}},
        {"agent": "new", "start_s": 0.5, "end_s": 3.0, "speed": "hard_brake", "acceleration_mps2": 4.0},
        {"agent": "me", "start_s": -1.5, "end_s": 7.0, "speed": "yield_to", "other": "new"},
    ]
    sample = SimpleNamespace(constraints=json.dumps(constraints), window_step=20, present_step=30)
    sentences = wording.constraint_sentences(sample, {"new": "vehicle A", "me": "the ego"})
    assert [" ".join(sentence.replace("\N{MINUS SIGN}", "-").split()) for sentence in sentences] == [
        "Vehicle A is added, moving at 8.0 m/s; brakes hard (4.0 m/s²) from -0.5 s until +2.0 s.",
        "The ego yields to vehicle A.",
    ]


def test_a_city_wide_ring_shrinks_and_looks_the_same_nearby():
    angles = np.linspace(0, 2 * np.pi, 20_000, endpoint=False)
    radii_m = 2000 + 30 * np.sin(300 * angles)
    ring = np.column_stack([radii_m * np.cos(angles) - 2000, radii_m * np.sin(angles)])
    (line,) = _lines(Polylines.of([ring]))
    assert len(line) < 2000
    points = np.random.default_rng(0).uniform(-200, 200, (2000, 2))
    inside = [
        shapely.contains_xy(shapely.Polygon(r), points) for r in (ring, np.reshape(line, (-1, 2)) / 100)
    ]
    assert 0.3 < inside[0].mean() < 0.7 and (inside[0] == inside[1]).mean() > 0.998


def test_only_the_present_frames_are_shown_and_large_ones_shrink(run):
    sample, file = next(read_samples(run)), io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (450, 800, 3), np.uint8)).save(file, "jpeg")
    earlier = tuple(replace(frame, time_s=-0.5, image=b"") for frame in sample.cameras)
    large = tuple(replace(frame, image=file.getvalue()) for frame in sample.cameras)
    views = camera_views(replace(sample, cameras=large + earlier))
    assert [view.name for view in views[:3]] == ["CAM_FRONT_LEFT", "CAM_FRONT", "CAM_FRONT_RIGHT"]
    assert len(views) == 6 and sum(len(uri) for view in views for uri in view.layers.values()) < 100_000


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_opens_it_paused_at_the_time_in_the_address(page, tmp_path):
    flags = (
        "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --enable-logging=stderr --window-size=1300,9000 --dump-dom"
    )
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path}", f"{page.path.as_uri()}#t=2.0"]
    command.insert(1, "--host-resolver-rules=MAP * ~NOTFOUND")
    shown = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    assert "CONSOLE" not in shown.stderr
    assert shown.stdout.count(">+2.0 s</output>") == len(page.animations)
    assert shown.stdout.count('type="button" aria-label="Play"') == len(page.animations)
