import io
import pickle
import shutil
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_logs import SPEED_MPS, waymo_scenario, write_scenario
from made_up_nuscenes import CAMERA_LEAD_S, ORIGIN, POST, write_nuscenes
from PIL import Image

from hardmile.engine.logs import find_logs, read_sensor_frames
from hardmile.engine.logs.nuscenes_mask import crop_png
from hardmile.engine.scene.conventions import REAR_AXLE_TO_CENTER_M
from hardmile.engine.scene.road_map import Mark, Sign
from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import BadInput, HardmileError

pytest.importorskip("nuscenes")


def load(root, **options):
    return find_logs(root, **options).entries[0].load()


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    return load(write_nuscenes(tmp_path_factory.mktemp("nuscenes")))


def test_uneven_keyframes_and_a_dropout_leave_speeds_steady(scene):
    tracks = scene.tracks
    assert (scene.id, scene.drive, scene.split) == ("scene-0001", "n000-drive", "train")
    assert tracks.ids == ("ego", "car", "post")
    assert tracks.categories.tolist() == [Category.VEHICLE, Category.VEHICLE, Category.BARRIER]
    assert tracks.sizes_m[1].tolist() == [4.4, 1.9, 1.6]
    assert tracks.valid.shape == (3, 81)
    assert tracks.valid.all()
    assert tracks.velocities[:2, :, 0] == pytest.approx(SPEED_MPS)
    assert tracks.poses[0, 0, :2] - ORIGIN == pytest.approx([20 + REAR_AXLE_TO_CENTER_M, 0])


def test_the_expansion_gives_topology_signs_and_areas_near_the_scene(scene):
    road = scene.map
    lane = {name: index for index, name in enumerate(road.lane_ids)}
    assert sorted(lane) == list("12345678")
    links = {road.lane_ids[before] + road.lane_ids[after] for before, after in road.successor_links}
    assert links == {"13", "24", "35", "87"}
    assert road.neighbors[[lane["1"], lane["2"]]].tolist() == [[lane["2"], -1], [-1, lane["1"]]]
    assert {name for name in lane if road.in_intersection[lane[name]]} == set("347")
    assert {name for name in lane if road.signs[lane[name]] == Sign.STOP} == {"7"}
    assert road.marks[lane["1"], 0] == Mark.DASHED_WHITE
    assert road.left_boundaries[lane["1"]] - ORIGIN == pytest.approx(np.array([[0, 1.75], [100, 1.75]]))
    assert road.on_road(ORIGIN + np.array([(50, 0), (75, -5), (45, 11), (50, -3)])).tolist() == [1, 1, 0, 0]
    assert len(road.crosswalks) == 1


@pytest.mark.parametrize("step", [25, 30])  # the second keyframe comes 0.1 s late
def test_frames_are_calibrated_against_the_ego_at_their_step(scene, step):
    frames = read_sensor_frames(scene, [step], 30, ["CAM_FRONT", "LIDAR_TOP"])
    (picture,), (sweep,) = frames.cameras, frames.lidars
    late_s = 0.1 * (step == 30)
    assert picture.rgb().shape == (48, 64, 3)
    assert picture.time_s == pytest.approx((step - 30) / 10 + late_s - CAMERA_LEAD_S)
    assert picture.camera.ego_from_camera[0, 3] == pytest.approx(1 + SPEED_MPS * (late_s - CAMERA_LEAD_S))
    (point,) = sweep.points
    in_ego = sweep.lidar.ego_from_lidar @ np.append(point[:3], 1)
    assert in_ego[:3] == pytest.approx(POST - [20 + SPEED_MPS * step / 10, 0, 0], abs=1e-4)
    assert point[3] == pytest.approx(0.2)


def test_an_unlogged_sensor_is_named_with_those_that_exist(scene):
    with pytest.raises(BadInput, match=r"no CAM_BACK at step 5.*CAM_FRONT, LIDAR_TOP"):
        read_sensor_frames(scene, [5], 5, ["CAM_BACK"])


@pytest.mark.parametrize("name", ["CAM_FRONT/scene-0001_3.jpg", "LIDAR_TOP/scene-0001_3.bin"])
def test_a_truncated_empty_or_missing_keyframe_file_is_named(tmp_path, name):
    (entry,) = find_logs(write_nuscenes(tmp_path)).entries
    file, fingerprints = tmp_path / "samples" / name, {entry.fingerprint()}
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])
    with pytest.raises(BadInput, match=f"{name}: is truncated"):
        read_sensor_frames(entry.load(), [15], 15, ["CAM_FRONT", "LIDAR_TOP"])
    for damage, cause in [(lambda: file.write_bytes(b""), "empty"), (file.unlink, "absent")]:
        damage()
        fingerprints.add(entry.fingerprint())
        with pytest.raises(BadInput, match=f"{name}: the file is {cause}"):
            entry.load()
    assert len(fingerprints) == 3


def test_a_worker_needs_no_tables_masks_or_sensor_files(tmp_path):
    write_nuscenes(tmp_path, sensors=False)
    (tmp_path / "maps/mask.png").unlink()
    sent = pickle.dumps(find_logs(tmp_path).entries[0])
    shutil.rmtree(tmp_path / "v1.0-trainval")
    sensors = pickle.loads(sent).load().sensors
    assert (sensors.files, len(sensors.rig.cameras)) == ((), 1)


def test_the_root_is_found_from_its_parts_and_keeps_its_fingerprint_when_copied(tmp_path):
    root = write_nuscenes(tmp_path / "sets/nuscenes")
    copy = shutil.copytree(root, tmp_path / "copy")
    parts = ["..", "v1.0-trainval", "v1.0-trainval/scene.json", "samples/CAM_FRONT", "maps/expansion"]
    entries = [
        entry for path in [copy, *(root / part for part in parts)] for entry in find_logs(path).entries
    ]
    assert len(entries) == 6
    assert len({entry.fingerprint() for entry in entries}) == 1


def test_official_splits(tmp_path):
    both = write_nuscenes(tmp_path / "both", ["scene-0001", "scene-0003"], sensors=False)
    assert [entry.scene_id for entry in find_logs(both, prefer_training=True).entries] == ["scene-0001"]
    held_out = write_nuscenes(tmp_path / "held_out", ["scene-0003"], sensors=False)
    with pytest.raises(HardmileError, match=r"no training scene, only 1 in val \(scene-0003\).*split=val"):
        find_logs(held_out, prefer_training=True)
    assert load(held_out, prefer_training=True, scenes=["scene-0003"]).split == "val"


def test_a_broken_table_or_absent_devkit_is_one_clear_error(tmp_path, monkeypatch):
    write_nuscenes(tmp_path, sensors=False)
    (tmp_path / "v1.0-trainval/ego_pose.json").write_text('[{"token": ')
    with pytest.raises(HardmileError, match=r"ego_pose\.json: is truncated"):
        find_logs(tmp_path)
    monkeypatch.setitem(sys.modules, "nuscenes.nuscenes", None)
    with pytest.raises(HardmileError, match=r"pip install '\.\[nuscenes\]'"):
        find_logs(tmp_path)


def write_lender(folder, map_shift_m=0.0):
    scenario = waymo_scenario()
    for track in scenario["tracks"].values():
        track["state"]["position"][:, 0] -= 20
    for feature in scenario["map_features"].values():
        for key in {"polyline", "polygon"} & set(feature):
            feature[key][:, :2] += [-20, map_shift_m]
    write_scenario(
        folder, scenario | {"metadata": scenario["metadata"] | {"dataset": "nuscenes"}}, "scene-0001"
    )
    return folder


def test_a_borrowed_map_is_aligned_checked_and_given_the_masks_road(tmp_path):
    root = write_nuscenes(tmp_path / "root", sensors=False, expansion=False)
    with pytest.raises(BadInput, match="maps=") as refusal:
        load(root)
    assert refusal.value.reason == "no_lane_map"
    right, wrong = (
        find_logs(root, maps=write_lender(tmp_path / name, shift_m)).entries[0]
        for name, shift_m in [("right", 0.0), ("wrong", 20.0)]
    )
    road = right.load().map
    assert road.centerlines[0] - ORIGIN == pytest.approx(np.array([[0, 0], [100, 0]]), abs=1e-4)
    probes = ORIGIN + np.array([(50, -1.8), (50, 14.8), (50, -2.2), (50, 15.2), (45, 11)])
    assert road.on_road(probes).tolist() == [1, 1, 0, 0, 0]
    assert right.fingerprint() != wrong.fingerprint()
    with pytest.raises(BadInput, match="on the lanes borrowed from"):
        wrong.load()


@given(st.integers(0, 99), st.integers(0, 149), st.integers(0, 59), st.integers(1, 80))
def test_a_cropped_png_equals_the_crop_of_the_whole(seed, top, left, size):
    # Noise on ramps makes Pillow choose a mix of row filters.
    noise = np.random.default_rng(seed).integers(0, 3, (150, 60))
    pixels = (noise.cumsum(axis=seed % 2) + 7 * np.arange(60)).astype(np.uint8)
    Image.fromarray(pixels).save(content := io.BytesIO(), "PNG")
    rows, columns = range(150)[top : top + size], range(60)[left : left + size]
    cropped = crop_png(content.getvalue(), 60, rows, columns)
    assert np.array_equal(cropped, pixels[top : top + size, left : left + size])
