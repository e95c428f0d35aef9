import pickle
from collections import defaultdict

import numpy as np
import pytest
from made_up_logs import SPEED_MPS, drive, scenario_track, waymo_scenario, write_scenario

from hardmile.engine.logs import find_logs
from hardmile.engine.logs.safe_pickle import load_pickle
from hardmile.engine.scene.conventions import REAR_AXLE_TO_CENTER_M
from hardmile.engine.scene.road_map import Light, Mark, Sign
from hardmile.engine.storage import BadInput


def load(folder, scenario):
    return find_logs(write_scenario(folder, scenario)).entries[0].load()


@pytest.fixture(scope="module")
def waymo(tmp_path_factory):
    return load(tmp_path_factory.mktemp("waymo"), waymo_scenario())


def test_waymo_topology_survives_mixed_id_types_and_a_one_point_lane(waymo):
    road = waymo.map
    assert road.lane_ids == tuple("1234567")
    assert road.successor_links.tolist() == [[0, 2], [1, 3], [2, 4]]
    assert road.neighbors[:4].tolist() == [[1, -1], [-1, 0], [3, -1], [-1, 2]]
    assert np.flatnonzero(road.in_intersection).tolist() == [2, 3, 6]
    assert road.marks[:2].tolist() == [[Mark.DASHED_WHITE, Mark.NONE], [Mark.NONE, Mark.DASHED_WHITE]]
    assert np.flatnonzero(road.signs == Sign.STOP).tolist() == [6]
    assert road.speed_limits_mps == pytest.approx(10.0)


def test_waymo_road_reaches_its_edges_and_driveways_but_not_the_median(waymo):
    on = np.array([(50, 0), (50, 5.25), (50, -4.3), (73, -10), (80, 12), (110, 10)], float)
    off = np.array([(50, -4.7), (45, 9.5), (80, 13.3), (170, 3)], float)
    assert waymo.map.on_road(on).all()
    assert not waymo.map.on_road(off).any()


def test_waymo_lights(waymo):
    assert waymo.lights.lanes.tolist() == [2]
    assert waymo.lights.states[0, [0, 10, 90]].tolist() == [Light.UNKNOWN, Light.GREEN, Light.RED]


@pytest.mark.parametrize(("dataset", "shift_m"), [("waymo", 0.0), ("nuscenes", REAR_AXLE_TO_CENTER_M)])
def test_each_source_has_its_own_ego_origin(tmp_path, dataset, shift_m):
    scenario = waymo_scenario()
    scenario["metadata"]["dataset"] = dataset
    scene = load(tmp_path, scenario)
    assert scene.tracks.ids[scene.ego] == "10"
    assert scene.tracks.poses[scene.ego, 0, 0] == pytest.approx(20 + shift_m, abs=1e-4)


def test_junk_in_invalid_rows_is_masked_and_short_gaps_are_bridged(tmp_path):
    scenario, valid = waymo_scenario(), np.ones(91)
    valid[10:20] = valid[40:60] = 0
    poses = drive(np.arange(91) / 10, 40, 3.5) + np.array([0, 0, 4 * np.pi])
    poses[valid == 0] = np.nan
    scenario["tracks"] |= {
        "9": scenario_track(poses, valid=valid),
        "0": scenario_track(poses, valid=0 * valid),
    }
    tracks = load(tmp_path, scenario).tracks
    assert tracks.ids == ("10", "9")
    assert np.flatnonzero(~tracks.valid[1]).tolist() == list(range(40, 60))
    assert tracks.poses[1, 15] == pytest.approx([52, 3.5, 0], abs=1e-4)
    assert tracks.speeds(1)[tracks.valid[1]] == pytest.approx(SPEED_MPS, abs=1e-3)
    assert not tracks.poses[1, 40:60].any()


@pytest.mark.parametrize("interval_s", [0.05, 0.5])
def test_other_frame_rates_become_10_hz(tmp_path, interval_s):
    scenario, times_s = waymo_scenario(), np.arange(0, 8.01, interval_s)
    scenario["metadata"]["ts"] = times_s
    scenario["tracks"] = {"10": scenario_track(drive(times_s))}
    scene = load(tmp_path, scenario)
    assert scene.tracks.speeds(0) == pytest.approx([SPEED_MPS] * 81, abs=1e-3)
    assert scene.lights.states.shape == (1, 81)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data_and_arrays_load_under_every_protocol(tmp_path, protocol):
    arrays = [
        np.arange(6.0).reshape(2, 3).T,
        np.arange(3, dtype=">i4"),
        np.array(["a", None], object),
        np.array(["ab"]),
        np.empty((0, 2)),
    ]
    plain = [np.float32(1.5), np.bool_(True), np.str_("lane"), {1, 2}, defaultdict(int, a=1)]
    (tmp_path / "x.pkl").write_bytes(pickle.dumps((arrays, plain), protocol))
    loaded_arrays, loaded_plain = load_pickle(tmp_path / "x.pkl")
    assert [array.tolist() for array in loaded_arrays] == [array.tolist() for array in arrays]
    assert loaded_plain == plain


def test_a_pickle_that_names_another_callable_is_refused_before_it_runs(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "ran").mkdir, ()

    with pytest.raises(BadInput, match="the pickle names") as refusal:
        load(tmp_path, waymo_scenario() | {"extra": MakesFolder()})
    assert refusal.value.reason == "unsafe_pickle"
    assert not (tmp_path / "ran").exists()


def test_a_damaged_length_is_bad_input_not_a_memory_fault(tmp_path):
    (tmp_path / "x.pkl").write_bytes(b"\x80\x04\x8e" + (2**60).to_bytes(8, "little") + b"abc.")
    with pytest.raises(BadInput, match="malformed"):
        load_pickle(tmp_path / "x.pkl")


def test_the_index_adds_files_that_are_elsewhere_or_absent(tmp_path):
    elsewhere = write_scenario(tmp_path / "part", waymo_scenario())
    (tmp_path / "merged").mkdir()
    mapping = {elsewhere.name: "../part", "sd_waymo_v1.2_gone.pkl": ""}
    (tmp_path / "merged/dataset_mapping.pkl").write_bytes(pickle.dumps(mapping))
    (tmp_path / "merged/dataset_summary.pkl").write_bytes(b"cut off")
    logs = find_logs(tmp_path / "merged")
    gone, present = logs.entries
    assert present.load().id == "w1"
    assert "dataset_summary.pkl" in logs.notes[0]
    with pytest.raises(BadInput, match=r"gone\.pkl: the file is absent"):
        gone.load()
