"""Making a reconstruction: resuming, reuse, thin logs and bad ones. These train for seconds at most."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from hardmile.engine.learning import CHECKPOINT_FILE
from hardmile.engine.logs import find_logs
from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.splatting import Settings, SplatSceneRenderer, folder_name, reconstruct_scene
from hardmile.engine.splatting.capture import MOST_EXTENT_M, MOST_PICTURES
from hardmile.engine.splatting.files import FILE
from hardmile.engine.splatting.raster import using_threads
from hardmile.engine.storage import BadInput
from hardmile.engine.town import photographed

EVERY_STAGE = Settings(width=48, passes=21)
BRIEF = Settings(width=48, passes=3)


class Interrupted(Exception):
    pass


def with_files(scene, files):
    return replace(scene, sensors=replace(scene.sensors, files=tuple(files)))


def keeping(scene, *sensors, last_step=10):
    return with_files(scene, (f for f in scene.sensors.files if f.sensor in sensors and f.step <= last_step))


@pytest.fixture(scope="module")
def tiny(street):
    return keeping(street, "CAM_FRONT", "CAM_FRONT_RIGHT", "LIDAR_TOP")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("tiny")


@pytest.fixture(scope="module")
def made(tiny, home):
    return reconstruct_scene(tiny, home, EVERY_STAGE)


def interrupt(scene, folder, settings, step):
    def stop(report):
        if report.step >= step:
            raise Interrupted

    with pytest.raises(Interrupted):
        reconstruct_scene(scene, folder, settings, on_progress=stop, checkpoint_every_s=0.0)
    assert [file.name for file in folder.iterdir()] == [CHECKPOINT_FILE]


def steps_taken(scene, folder, settings):
    reports = []
    return reconstruct_scene(scene, folder, settings, on_progress=reports.append), [r.step for r in reports]


def tables_of(reconstruction):
    return {name: table.numpy().tobytes() for name, table in reconstruction.graph.tables.items()}


def test_it_resumes_to_the_same_bits_on_any_number_of_threads(tiny, made, tmp_path):
    interrupt(tiny, tmp_path, EVERY_STAGE, 20)  # in the middle of a pass, while Gaussians still multiply
    with using_threads(2):
        interrupt(tiny, tmp_path, EVERY_STAGE, 60)  # in the vehicles' stages
    resumed, steps = steps_taken(tiny, tmp_path, EVERY_STAGE)
    assert steps == [63]
    assert tables_of(resumed) == tables_of(made)
    assert [file.name for file in tmp_path.iterdir()] == [FILE]


def test_a_checkpoint_of_other_settings_is_not_resumed(tiny, tmp_path):
    interrupt(tiny, tmp_path, EVERY_STAGE, 20)
    assert steps_taken(tiny, tmp_path, BRIEF)[1] == [9]


def test_a_second_call_reuses_the_first_unless_something_changed(tiny, made, home, tmp_path):
    (tmp_path / FILE).write_bytes((home / FILE).read_bytes())
    again, steps = steps_taken(tiny, tmp_path, EVERY_STAGE)
    assert (again.digest, steps) == (made.digest, [])
    assert steps_taken(tiny, tmp_path, BRIEF)[1] == [9]
    assert steps_taken(with_files(tiny, tiny.sensors.files[:-3]), tmp_path, BRIEF)[1] == [6]


def assert_renders(scene, folder, settings=BRIEF):
    """It learned something, and draws the logged agents."""
    made = reconstruct_scene(scene, folder, settings)
    assert made.notes["train"]["psnr"] > 17
    agents = scene.tracks.take(np.delete(np.arange(len(scene.tracks)), scene.ego)).during(0, 1)
    ego = rear_axle_from_center(scene.tracks.poses[scene.ego, :1])
    frames = SplatSceneRenderer(scene, made.graph, 48).render(agents, Lights(), ego, [0.0])
    assert all(frame.rgb().std() > 10 for frame in frames.cameras) and np.isfinite(frames.coverage).all()
    assert np.isfinite(frames.lidars[0].points).all()
    return made, frames


def test_a_scene_with_no_actors(street, tmp_path):
    empty = replace(street, tracks=street.tracks.take([street.ego]).during(0, 11), ego=0)
    scene = keeping(photographed(empty, tmp_path / "log", 48), "CAM_FRONT", "LIDAR_TOP")
    made, frames = assert_renders(scene, tmp_path / "splats", EVERY_STAGE)
    assert not len(made.graph.actors) and (frames.cameras[0].agent_indices() == -1).all()


def test_a_scene_without_lidar(street, tmp_path):
    scene = keeping(street, "CAM_FRONT", "CAM_FRONT_RIGHT")
    scene = replace(scene, sensors=replace(scene.sensors, rig=replace(scene.sensors.rig, lidars=())))
    made, frames = assert_renders(scene, tmp_path)
    assert made.notes["train"]["depth_error_m"] is None and (frames.cameras[0].agent_indices() >= 0).any()


def test_a_single_picture(street, tmp_path):
    made, _ = assert_renders(keeping(street, "CAM_FRONT", "LIDAR_TOP", last_step=0), tmp_path)
    assert made.notes["train"]["pictures"] == 1 and made.notes["holdout"] is None


@pytest.mark.parametrize("part", ["road", "lidar", "appearance"])
def test_an_ablation(tiny, tmp_path, part):
    made, _ = assert_renders(tiny, tmp_path, replace(BRIEF, **{part: False}))
    tables = made.graph.tables
    assert bool(len(tables["road"])) == (part != "road")
    assert bool(tables["grids"].any()) == (part != "appearance")
    assert math.isfinite(made.notes["train"]["depth_error_m"])  # the LiDAR still measures it


def test_two_seconds_of_a_real_log(real_data, tmp_path):
    scene = find_logs(real_data / "nuscenes", scenes=["scene-0916"]).entries[0].read()
    short = with_files(scene, (file for file in scene.sensors.files if file.step <= 20))
    notes = reconstruct_scene(short, tmp_path, Settings(width=96, passes=6, holdout_every=4)).notes
    assert notes["train"]["psnr"] > 22 and notes["holdout"]["psnr"] > 21
    assert notes["holdout"]["depth_error_m"] < 0.4


def refusal(scene, folder, settings=BRIEF):
    with pytest.raises(BadInput) as caught:
        reconstruct_scene(scene, folder / "splats", settings)
    assert not (folder / "splats" / FILE).exists()
    return caught.value


def test_a_log_without_pictures_is_refused(tiny, tmp_path):
    for scene in (replace(tiny, sensors=None), keeping(tiny, "LIDAR_TOP")):
        error = refusal(scene, tmp_path)
        assert (error.file, error.reason) == (tiny.id, "no_sensor")
    assert "leaves no picture" in refusal(tiny, tmp_path, replace(BRIEF, holdout_every=1)).cause


@pytest.mark.parametrize("sensor", ["CAM_FRONT", "LIDAR_TOP"])
@pytest.mark.parametrize("kept_bytes", [None, 1_001], ids=["missing", "truncated"])
def test_a_broken_file_is_named(tiny, tmp_path, sensor, kept_bytes):
    first = next(file for file in tiny.sensors.files if file.sensor == sensor)
    broken = tmp_path / Path(first.path).name
    if kept_bytes:
        broken.write_bytes(Path(first.path).read_bytes()[:kept_bytes])
    files = (replace(file, path=str(broken)) if file is first else file for file in tiny.sensors.files)
    assert refusal(with_files(tiny, files), tmp_path).file == str(broken)


def test_too_long_a_log_is_refused(tiny, tmp_path):
    first = tiny.sensors.files[0]
    far = replace(first, step=5, world_from_ego=first.world_from_ego + (MOST_EXTENT_M + 1) * np.eye(4, k=3))
    for files in ([first, far], [first] * (MOST_PICTURES + 1)):
        error = refusal(with_files(tiny, files), tmp_path)
        assert error.reason == "too_large" and "cut the log" in error.cause


def test_each_scene_id_gets_its_own_plain_folder():
    names = [folder_name(name) for name in ("scene-0916", "a/b", "a_b", "..", "é" * 300)]
    assert names[0] == "scene-0916" and len(set(names)) == 5
    assert all(Path("splats", name).resolve().parent.name == "splats" and len(name) < 100 for name in names)
