"""`generate` on a log with pictures, in this process."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from label_audit import audit
from run_rows import assert_same_rows, rows
from small_run import small_run

from hardmile.engine.editing.bounds import REACH_M, Bounds
from hardmile.engine.rendering import project_points
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.shards import read_samples
from hardmile.engine.storage import Folder
from hardmile.engine.town import make_town_scene, photographed
from hardmile.pipelines.report import write_report

SMALL = {"traffic": "rules", "renderer": {"width": 96, "passes": 4, "min_coverage": 0.5}}


class Sighted:
    frame, horizon_s, step_s = "ego", 4.0, 0.5
    sensors, sensor_frames = ("CAM_FRONT", "LIDAR_TOP"), 2

    def plan(self, observations):
        for one in observations:
            assert [frame.camera.name for frame in one.frames.cameras] == ["CAM_FRONT"] * 2
            assert len(one.frames.lidars) == 2
        return self.drive(observations)

    def drive(self, observations):
        """Follows the route, and brakes for nothing."""
        plans = []
        for one in observations:
            *poses, along_m = one.route.path.T
            wanted_m = along_m[np.hypot(*poses[:2]).argmin()] + one.ego[3] * np.arange(1, 9) / 2
            plans.append(np.column_stack([np.interp(wanted_m, along_m, column) for column in poses]))
        return np.array(plans)


class Dazzled(Sighted):
    """Races ahead on any rendered picture."""

    def drive(self, observations):
        plans = super().drive(observations)
        plans[[bool(one.frames.cameras[0].depth) for one in observations], :, 0] += 12.0 * np.arange(1, 9)
        return plans


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    whole = make_town_scene(0, 1)
    short = replace(whole, tracks=whole.tracks.during(0, 86), lights=whole.lights.during(0, 86))
    return photographed(short, tmp_path_factory.mktemp("pictures"), 96)


@pytest.fixture(scope="module")
def home(scene, tmp_path_factory):
    folder = tmp_path_factory.mktemp("splat")
    small_run(folder, [scene], quota=5, **SMALL)
    return folder


def rerun(home, folder, scene, quota=3, **settings):
    """Another run, which finds the reconstruction already made."""
    shutil.copytree(home / "run" / "reconstructions", folder / "run" / "reconstructions")
    shutil.copy(home / "run" / "run.json", folder / "run")
    return small_run(folder, [scene], quota=quota, **SMALL | settings)


def edit_file(folder, text):
    (folder / "edits.yaml").write_text(f"edits: {{name: own, failures: [none, collision, off_road], {text}}}")
    return folder / "edits.yaml"


def test_samples_have_six_pictures_and_lidar_with_each_agent_inside_its_box(home, scene):
    samples, edited_px = list(read_samples(home / "run")), 0
    assert len(samples) == 5
    for sample in samples:
        audit(sample)
        assert (sample.renderer, len(sample.cameras), len(sample.lidars)) == ("splat", 6, 1)
        assert sample.coverage.shape == (6,) and sample.coverage.min() >= 0.5
        path = rear_axle_from_center(scene.tracks.poses[scene.ego])
        assert np.hypot(*(path - sample.world_from_ego)[:, :2].T).min() <= REACH_M
        for frame, mounted in zip(sample.cameras, scene.sensors.rig.cameras, strict=True):
            assert np.array_equal(frame.camera.ego_from_camera, mounted.ego_from_camera)
            seen, agents = frame.agent_indices(), sample.agents
            for agent in np.unique(seen[seen >= 0]):
                corners = (np.indices((2, 2, 2)).reshape(3, -1).T - [0.5, 0.5, 0]) * agents.sizes_m[agent]
                corners[:, :2] = transform(agents.poses[agent, NOW], corners[:, :2])
                corners[:, 2] += sample.elevations_m[0, agent]
                box = project_points(frame.camera, corners)[:, :2]
                if np.isfinite(box).all():
                    pixels = np.argwhere(seen == agent)[:, ::-1] + 0.5
                    assert (pixels > box.min(axis=0) - 1.5).all() and (pixels < box.max(axis=0) + 1.5).all()
                    edited_px += len(pixels) * (agents.ids[agent] in sample.edited_agents)
    assert edited_px > 10


def test_a_share_of_the_samples_show_the_log_as_it_was(home, scene):
    (sample,) = (sample for sample in read_samples(home / "run") if sample.edit == "unedited")
    assert (sample.constraints, sample.edited_agents, sample.present_step) == ("[]", (), sample.window_step)
    log = scene.tracks.during(sample.window_step - NOW, NOW + 1).transformed(invert(sample.world_from_ego))
    log = log.take([log.ids.index(agent) for agent in sample.agents.ids])
    assert np.array_equal(log.valid, sample.agents.valid[:, : NOW + 1])
    assert np.allclose(log.poses[..., :2], sample.agents.poses[:, : NOW + 1, :2], atol=1e-3)


def test_the_report_shows_them(home):
    write_report(Folder.at(home / "run"))
    page = (home / "run" / "report.html").read_text()
    assert "Nothing is edited." in page and "data:image/jpeg" in page


def test_a_kept_reconstruction_gives_the_same_rows_and_is_not_made_again(home, scene, tmp_path, monkeypatch):
    monkeypatch.setattr("hardmile.engine.splatting.reconstruction.read_capture", None)
    rerun(home, tmp_path, scene, quota=5)
    assert_same_rows(tmp_path / "run", home / "run")


def test_a_scene_without_failures_is_not_reconstructed(scene, tmp_path):
    edits = edit_file(tmp_path, "scene: another, constraints: {agent: lead, speed: hard_brake}")
    assert not small_run(tmp_path, [scene], edits=edits, **SMALL).has("reconstructions")


def test_views_that_the_log_supports_too_little_are_refused(home, scene, tmp_path):
    rerun(home, tmp_path, scene, renderer=SMALL["renderer"] | {"min_coverage": 1.0})
    refused = [row for row in rows(tmp_path / "run", "rejects").to_pylist() if row["stage"] == "render"]
    assert any(row["reason"] == "out_of_bounds" and "% of CAM" in row["cause"] for row in refused)
    assert all(sample.coverage.min() == 1 for sample in read_samples(tmp_path / "run"))


def test_an_agent_that_a_building_hides_is_no_cause(home, scene, tmp_path):
    edits = edit_file(
        tmp_path, "constraints: {agent: a, lifecycle: ENTER, category: pedestrian, ahead_m: 20, left_m: 40}"
    )
    assert not list(read_samples(rerun(home, tmp_path, scene, edits=edits)))
    assert "a is in none of the pictures" in rows(tmp_path / "run", "rejects")["cause"].to_pylist()


def test_a_failure_that_rendering_alone_causes_is_not_put_down_to_the_edit(home, scene, tmp_path):
    edits = edit_file(tmp_path, "constraints: {agent: parked_car, lifecycle: ENTER, ahead_m: [45, 55]}")
    found = {}
    for planner in (Sighted, Dazzled):
        name = f"{__name__}:{planner.__name__}"
        found[planner] = list(read_samples(rerun(home, tmp_path / name, scene, 2, edits=edits, planner=name)))
        assert found[planner] and all(len(sample.cameras) == 12 for sample in found[planner])
    assert all(s.planner_fails_unedited and not s.planner_fails_by_edit for s in found[Dazzled])
    assert any(s.planner_fails_by_edit and not s.planner_fails_unedited for s in found[Sighted])


def test_a_swap_changes_one_agents_look_and_needs_pictures(home, scene, tmp_path):
    edits = edit_file(tmp_path, "swap: parked, ego: ego, time_s: 2.5")
    renderer = SMALL["renderer"] | {"unedited_share": 0}
    (swapped,) = read_samples(rerun(home, tmp_path / "a", scene, edits=edits, renderer=renderer))
    assert json.loads(swapped.constraints)[0]["identity"] == "swap" and not swapped.planner_fails_by_edit
    edits = edit_file(tmp_path, "constraints: {agent: parked, lifecycle: ALIVE}, ego: ego, time_s: 2.5")
    (plain,) = read_samples(rerun(home, tmp_path / "b", scene, edits=edits, renderer=renderer))
    agent = swapped.agents.ids.index(swapped.edited_agents[0])
    change = np.array(
        [abs(a.rgb() - b.rgb().astype(int)) for a, b in zip(swapped.cameras, plain.cameras, strict=True)]
    )
    own = np.array([frame.agent_indices() == agent for frame in swapped.cameras])
    assert change[own].mean() > 10 > 1 > change[~own].mean()

    run = small_run(
        tmp_path, [scene], edits=edit_file(tmp_path, "swap: parked"), renderer="layout", traffic="rules"
    )
    assert not list(read_samples(run)) and "needs a log with pictures" in str(
        rows(tmp_path / "run", "rejects")
    )


def test_a_light_that_changes_in_the_log_cannot_be_shown(home, scene):
    sample = next(s for s in read_samples(home / "run") if s.source_ego == "ego")
    starts = [sample.map.centerlines[lane][0] for lane in sample.route.lanes]
    ahead = next(lane for lane, start in zip(sample.route.lanes, starts, strict=True) if start[0] > 0)
    lane = np.array([scene.map.lane_ids.index(sample.map.lane_ids[ahead])])
    states = np.full((1, scene.tracks.steps), Light.GREEN, np.uint8)
    assert not Bounds(replace(scene, lights=Lights(lane, states)))._changing_light_ahead(sample)
    states[0, :10] = Light.RED
    assert Bounds(replace(scene, lights=Lights(lane, states)))._changing_light_ahead(sample)


def test_a_run_begun_with_layout_frames_keeps_them_and_splat_skips_logs_without_pictures(scene, tmp_path):
    small_run(tmp_path, [scene], quota=1, renderer="layout", traffic="rules")
    again = small_run(tmp_path, [scene, replace(scene, id="more")], quota=1, traffic="rules")
    assert {s.renderer for s in read_samples(again)} == {"layout"}
    small_run(tmp_path / "b", [replace(scene, sensors=None)], renderer="splat", traffic="rules")
    assert rows(tmp_path / "b" / "run", "rejects")["reason"].to_pylist() == ["no_sensor"]
