import json

import numpy as np
import pytest

from hardmile.engine.logs import find_logs, read_sensor_frames
from hardmile.engine.scene.conventions import REAR_AXLE_TO_CENTER_M, STEP_S
from hardmile.engine.scene.geometry import invert, rear_axle_from_center, transform
from hardmile.engine.storage import BadInput


@pytest.fixture(scope="module")
def native(real_data):
    pytest.importorskip("nuscenes")
    logs = find_logs(real_data / "nuscenes", scenes=["scene-0916"], maps=real_data / "scenarionet")
    return logs.entries[0].load()


@pytest.fixture(scope="module", params=["av2/train", "av2_sensor", "scenarionet", "nuscenes"])
def scenes(request, real_data):
    if request.param == "nuscenes":
        return [request.getfixturevalue("native")]
    return [e.load() for e in find_logs(real_data / request.param).entries if e.scene_id != "scene-0061"]


def test_tracks_are_clean_and_the_ego_drives_smoothly_on_the_road(scenes):
    for scene in scenes:
        tracks = scene.tracks
        for array in (tracks.poses, tracks.velocities):
            assert array.dtype == np.float64 and array.flags.c_contiguous
            assert np.isfinite(array).all() and not array[~tracks.valid].any()
        assert tracks.valid[scene.ego].all()
        assert np.abs(np.diff(tracks.speeds(scene.ego))).max() / STEP_S < 5.0
        assert scene.map.on_road(tracks.poses[scene.ego]).all()


def test_side_slip_in_turns_puts_the_egos_centre_ahead_of_its_rear_axle(scenes):
    yaw_rates, slips_mps = [], []
    for scene in scenes:
        headings, (vx, vy) = scene.tracks.poses[scene.ego, :, 2], scene.tracks.velocities[scene.ego].T
        yaw_rates += list(np.gradient(np.unwrap(headings), STEP_S))
        slips_mps += list(vy * np.cos(headings) - vx * np.sin(headings))
    lever_m = np.dot(yaw_rates, slips_mps) / np.dot(yaw_rates, yaw_rates)
    assert lever_m == pytest.approx(REAR_AXLE_TO_CENTER_M, abs=0.25)


@pytest.mark.parametrize(
    ("path", "names", "reason"),
    [("av2/test", [], "no_future"), ("scenarionet", ["scene-0061"], "missing_file")],
)
def test_unusable_scenes_give_their_reason(real_data, path, names, reason):
    with pytest.raises(BadInput) as refusal:
        find_logs(real_data / path, scenes=names).entries[0].load()
    assert refusal.value.reason == reason


@pytest.fixture(scope="module")
def annotated(real_data, native):
    """The tables' own boxes at each keyframe."""
    samples, boxes = (
        json.loads((real_data / f"nuscenes/v1.0-mini-extract/{table}.json").read_text())
        for table in ("sample", "sample_annotation")
    )
    boxes = [box for box in boxes if box["instance_token"] in native.tracks.ids]
    samples.sort(key=lambda sample: sample["timestamp"])
    frames = ([box for box in boxes if box["sample_token"] == sample["token"]] for sample in samples)
    return [frame for frame in frames if frame]


def box_pose(box):
    w, _, _, z = box["rotation"]
    return np.array([*box["translation"][:2], 2 * np.arctan2(z, w)])


def test_lidar_points_in_each_box_equal_the_tables_count(native, annotated):
    assert len(annotated) == 41
    for frame, boxes in enumerate(annotated):
        (sweep,) = read_sensor_frames(native, [5 * frame], 0, ["LIDAR_TOP"]).lidars
        ego_from_lidar = sweep.lidar.ego_from_lidar
        in_ego = sweep.points[:, :3] @ ego_from_lidar[:3, :3].T + ego_from_lidar[:3, 3]
        in_world = transform(rear_axle_from_center(native.tracks.poses[native.ego, 5 * frame]), in_ego[:, :2])
        for box in boxes:
            size_m = native.tracks.sizes_m[native.tracks.ids.index(box["instance_token"])]
            level = np.abs(in_ego[:, 2] - box["translation"][2]) <= size_m[2] / 2
            offsets = transform(invert(box_pose(box)), in_world[level])
            assert (np.abs(offsets) <= size_m[:2] / 2).all(axis=1).sum() == box["num_lidar_pts"]


def test_tracks_pass_through_the_tables_boxes_at_each_sweeps_time(native, annotated):
    tracks, misses_m = native.tracks, []
    sweeps = [file for file in native.sensors.files if file.sensor == "LIDAR_TOP"]
    for sweep, boxes in zip(sweeps, annotated, strict=True):
        for box in boxes:
            agent = tracks.ids.index(box["instance_token"])
            assert tracks.valid[agent, sweep.step]
            steps = np.flatnonzero(tracks.valid[agent])
            if steps[0] <= sweep.time_s / STEP_S <= steps[-1]:
                path = np.column_stack([tracks.poses[agent], native.sensors.track_elevations_m[agent]])[steps]
                at = [np.interp(sweep.time_s / STEP_S, steps, path[:, axis]) for axis in (0, 1, 3)]
                misses_m.append(np.linalg.norm(np.subtract(at, box["translation"])))
    assert len(misses_m) > 1500
    assert max(misses_m) < 0.03
