import numpy as np
import pyarrow as pa
import pytest
from made_up_logs import SPEED_MPS, forecasting_table, write_forecasting, write_sensor_log
from scipy.signal import savgol_filter

from hardmile.engine.logs import find_logs
from hardmile.engine.scene.conventions import EGO_LENGTH_M, REAR_AXLE_TO_CENTER_M
from hardmile.engine.scene.road_map import Mark
from hardmile.engine.scene.tracks import Category


def load(path):
    (entry,) = find_logs(path).entries
    return entry.load()


def test_forecasting_ego_is_centred_ahead_of_its_logged_rear_axle(tmp_path):
    scene = load(write_forecasting(tmp_path))
    tracks = scene.tracks
    assert (scene.id, scene.dataset, tracks.ids[scene.ego]) == ("a", "av2", "AV")
    assert tracks.poses[scene.ego, 0] == pytest.approx([20 + REAR_AXLE_TO_CENTER_M, 0, 0])
    assert tracks.sizes_m[scene.ego, 0] == EGO_LENGTH_M
    assert tracks.sizes_m[tracks.ids.index("7"), 0] > 10  # a bus
    assert tracks.velocities[..., 0] == pytest.approx(SPEED_MPS)  # unfiltered tracks are left alone


def test_the_drive_is_the_recording_where_the_file_names_one(tmp_path):
    table = forecasting_table()
    named = table.append_column("slice_id", pa.array(["recording"] * len(table)))
    assert load(write_forecasting(tmp_path, "a", named)).drive == "recording"
    assert load(write_forecasting(tmp_path, "b", table)).drive == "b"


@pytest.mark.parametrize("write", [write_forecasting, write_sensor_log])
def test_map_keeps_same_direction_neighbours_and_links_inside_it(tmp_path, write):
    road = load(write(tmp_path)).map
    assert road.lane_ids == tuple("1234567")
    assert road.neighbors[[0, 1, 5]].tolist() == [[1, -1], [-1, 0], [-1, -1]]
    assert road.successor_links.tolist() == [[0, 2], [1, 3], [2, 4]]
    assert road.marks[:2, 0].tolist() == [Mark.DASHED_WHITE, Mark.SOLID_YELLOW]
    assert road.centerlines[0] == pytest.approx(np.array([[0, 0], [100, 0]]))
    assert road.intersections.covers(np.array([[101.0, 1.75], [110, 12], [90, 0]])).tolist() == [1, 1, 0]
    assert len(road.intersections) == 1
    assert road.crosswalks.covers(np.array([[96.5, 3.5]])).all()


@pytest.mark.parametrize("held_steps", [0, 1, 2])
def test_track_ends_slowed_by_the_published_filter_are_restored(tmp_path, held_steps):
    table = forecasting_table()
    true_x = table["position_x"].to_numpy().reshape(2, -1)
    held = true_x[:, np.maximum(np.arange(110), held_steps)]
    filtered = savgol_filter(held, 19, 2, mode="nearest")
    assert np.diff(filtered)[:, 0].max() < 0.6 * SPEED_MPS / 10
    table = table.set_column(table.column_names.index("position_x"), "position_x", pa.array(filtered.ravel()))
    tracks = load(write_forecasting(tmp_path, table=table)).tracks
    assert tracks.velocities[..., 0] == pytest.approx(SPEED_MPS, abs=0.01)
    assert tracks.poses[1, :, 0] == pytest.approx(true_x[0], abs=0.01)


def test_sensor_boxes_move_to_the_world_and_the_egos_own_box_is_no_agent(tmp_path):
    scene = load(write_sensor_log(tmp_path, heading_rad=np.pi / 2))
    assert scene.tracks.ids == ("ego", "cone")
    assert scene.tracks.steps == 100
    assert scene.tracks.categories[1] == Category.TRAFFIC_CONE
    assert scene.tracks.poses[1, 10] == pytest.approx([28 - 3, 10, np.pi / 2])
    assert scene.tracks.sizes_m[1] == pytest.approx([0.3, 0.4, 0.9])
    (camera,), (lidar,) = scene.sensors.rig.cameras, scene.sensors.rig.lidars
    assert (camera.width, camera.height, lidar.name, scene.sensors.files) == (80, 60, "up_lidar", ())
    assert camera.ego_from_camera[2, 3] == pytest.approx(1.75)  # above the ground, not the axle
    assert scene.sensors.track_elevations_m[1] == pytest.approx(5.0)
