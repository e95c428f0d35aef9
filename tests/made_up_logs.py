"""Writes one made-up drive in each log format.

The road runs along x: two eastbound lanes (y = 0 and 3.5) and a westbound one (y = 7), cut at x = 100
and 120 by a junction that a northbound lane crosses. The ego's rear axle starts at x = 20 at 8 m/s.
"""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SPEED_MPS = 8.0
LANES = {
    1: ((0, 0), (100, 0), [3]),
    2: ((0, 3.5), (100, 3.5), [4]),
    3: ((100, 0), (120, 0), [5]),
    4: ((100, 3.5), (120, 3.5), [999]),  # leads out of the map
    5: ((120, 0), (220, 0), []),
    6: ((100, 7), (0, 7), []),
    7: ((110, -10), (110, 15), []),
}
JUNCTION_LANES = (3, 4, 7)
ROAD = np.array([(0, -2), (105, -2), (105, -10), (115, -10), (115, -2), (220, -2), (220, 15), (0, 15)], float)
CROSSWALK = np.array([(96, -2), (99, -2), (99, 9), (96, 9)], float)


def lane_line(lane, left_m=0.0):
    start, end = np.array(LANES[lane][:2], float)
    dx, dy = (end - start) / np.hypot(*(end - start))
    return np.linspace(start, end, 21) + left_m * np.array([-dy, dx])


def lane_outline(lane):
    return np.concatenate([lane_line(lane, 1.75), lane_line(lane, -1.75)[::-1]])


def drive(times_s, x0=20.0, y=0.0):
    return np.stack([x0 + SPEED_MPS * times_s, np.full(len(times_s), y), np.zeros(len(times_s))], axis=1)


def _xyz(points):
    return [{"x": x, "y": y, "z": 0.0} for x, y in points.tolist()]


def argoverse_map(centerlines=True):
    lanes = {
        lane: {
            "id": lane,
            **({"centerline": _xyz(lane_line(lane))} if centerlines else {}),
            "left_lane_boundary": _xyz(lane_line(lane, 1.75)),
            "right_lane_boundary": _xyz(lane_line(lane, -1.75)),
            "left_lane_mark_type": {1: "DASHED_WHITE", 2: "DOUBLE_SOLID_YELLOW"}.get(lane, "NONE"),
            "right_lane_mark_type": "NONE",
            "left_neighbor_id": {1: 2, 2: 6, 6: 2}.get(lane),
            "right_neighbor_id": {2: 1}.get(lane),
            "successors": LANES[lane][2],
            "is_intersection": lane in JUNCTION_LANES,
            "lane_type": "VEHICLE",
        }
        for lane in LANES
    }
    crossing = {"edge1": _xyz(CROSSWALK[:2]), "edge2": _xyz(CROSSWALK[:1:-1])}
    areas = {"1": {"area_boundary": _xyz(ROAD)}}
    return json.dumps(
        {"lane_segments": lanes, "drivable_areas": areas, "pedestrian_crossings": {1: crossing}}
    )


def forecasting_table(steps=110):
    times_s = np.arange(steps) / 10
    tracks = [("7", "bus", drive(times_s, 40, 3.5)), ("AV", "vehicle", drive(times_s))]
    keys = ("position_x", "position_y", "heading")
    common = {"velocity_x": SPEED_MPS, "velocity_y": 0.0}
    return pa.Table.from_pylist(
        [
            {"track_id": name, "object_type": kind, "timestep": step, **dict(zip(keys, pose, strict=True))}
            | common
            for name, kind, poses in tracks
            for step, pose in enumerate(poses.tolist())
        ]
    )


def write_forecasting(parent, scene_id="a", table=None):
    folder = parent / scene_id
    folder.mkdir(parents=True)
    pq.write_table(forecasting_table() if table is None else table, folder / f"scenario_{scene_id}.parquet")
    (folder / f"log_map_archive_{scene_id}.json").write_text(argoverse_map())
    return folder


def _write_feather(file, rows):
    file.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)


def write_sensor_log(parent, log_id="log", heading_rad=0.0):
    """A cone 10 m ahead of the ego and 3 m to its left throughout, and the ego's own box."""
    folder = parent / log_id
    times_ns = [315966253660357000 + step * 100_200_000 for step in range(100)]

    def pose(x=0.0, y=0.0, z=0.0, yaw=0.0):
        rotation = {"qw": np.cos(yaw / 2), "qx": 0.0, "qy": 0.0, "qz": np.sin(yaw / 2)}
        return rotation | {"tx_m": x, "ty_m": y, "tz_m": z}

    poses = [{"timestamp_ns": t} | pose(20 + 0.8 * k, 0.0, 5.0, heading_rad) for k, t in enumerate(times_ns)]
    size = {"length_m": 0.3, "width_m": 0.4, "height_m": 0.9}
    boxes = [
        {"timestamp_ns": t, "track_uuid": name, "category": kind} | size | at
        for t in times_ns
        for name, kind, at in [("cone", "CONSTRUCTION_CONE", pose(10.0, 3.0)), ("me", "EGO_VEHICLE", pose())]
    ]
    lens = {"fx_px": 900.0, "fy_px": 900.0, "cx_px": 40.0, "cy_px": 30.0, "height_px": 60, "width_px": 80}
    mounts = [{"sensor_name": name} | pose(1.6, 0.0, 1.4) for name in ("ring_front_center", "up_lidar")]
    _write_feather(folder / "city_SE3_egovehicle.feather", poses)
    _write_feather(folder / "annotations_with_ego.feather", boxes)
    _write_feather(folder / "calibration/egovehicle_SE3_sensor.feather", mounts)
    _write_feather(folder / "calibration/intrinsics.feather", [{"sensor_name": "ring_front_center"} | lens])
    (folder / "map").mkdir()
    (folder / f"map/log_map_archive_{log_id}____PIT_city_1.json").write_text(argoverse_map(centerlines=False))
    return folder


def scenario_track(poses, kind="VEHICLE", valid=None):
    steps = len(poses)
    state = {
        "position": np.column_stack([poses[:, :2], np.zeros(steps)]).astype(np.float32),
        "heading": poses[:, 2].astype(np.float32),
        "velocity": np.tile([SPEED_MPS, 0.0], (steps, 1)),
        "valid": np.ones(steps, bool) if valid is None else valid,
        "size": np.tile([4.4, 1.9, 1.5], (steps, 1)),
    }
    return {"type": kind, "state": state}


def waymo_scenario(steps=91):
    def polyline(points):
        return np.column_stack([points, np.zeros(len(points))]).astype(np.float32)

    features = {
        str(lane): {
            "type": "LANE_SURFACE_STREET",
            "polyline": polyline(lane_line(lane)),
            "speed_limit_kmh": 36.0,
            "entry_lanes": [],
            "exit_lanes": list(LANES[lane][2]),
            "left_neighbor": [],
            "right_neighbor": [],
        }
        for lane in LANES
    }
    features["1"]["left_neighbor"] = [{"feature_id": "2", "self_start_index": "0", "self_end_index": "20"}]
    features["2"]["left_neighbor"] = [{"feature_id": "6", "self_start_index": "0", "self_end_index": "20"}]
    features["3"]["exit_lanes"] = [8]
    features["8"] = features["5"] | {"polyline": polyline(np.array([[120.0, 0.0]])), "exit_lanes": [5]}
    island = np.array([(30, 9), (60, 9), (60, 10), (30, 10), (30, 9)], float)
    features |= {
        "20": {"type": "ROAD_EDGE_BOUNDARY", "polyline": polyline(np.array([(0.0, -4.5), (100.0, -4.5)]))},
        "21": {"type": "ROAD_EDGE_MEDIAN", "polyline": polyline(island)},
        "22": {"type": "ROAD_EDGE_BOUNDARY", "polyline": polyline(np.array([(100.0, 13.0), (0.0, 13.0)]))},
        "23": {"type": "DRIVEWAY", "polygon": polyline(np.array([(70, -4), (76, -4), (76, -12), (70, -12)]))},
        "24": {"type": "ROAD_LINE_BROKEN_SINGLE_WHITE", "polyline": polyline(lane_line(1, 1.75))},
        "25": {"type": "CROSSWALK", "polygon": polyline(CROSSWALK)},
        "26": {"type": "STOP_SIGN", "lane": [7], "position": np.array([112.0, -10.0, 0.0])},
    }
    times_s = np.arange(steps) / 10
    lights = [None] * 10 + ["LANE_STATE_GO"] * 30 + ["LANE_STATE_ARROW_STOP"] * (steps - 40)
    return {
        "metadata": {"dataset": "waymo", "sdc_id": "10", "ts": times_s},
        "tracks": {"9": scenario_track(drive(times_s, 40, 3.5)), "10": scenario_track(drive(times_s))},
        "map_features": features,
        "dynamic_map_states": {"3": {"lane": 3, "state": {"object_state": lights}}, "4": None},
    }


def write_scenario(folder, scenario, scene_id="w1"):
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"sd_{scenario['metadata']['dataset']}_v1.2_{scene_id}.pkl"
    file.write_bytes(pickle.dumps(scenario))
    return file
