"""The drive of made_up_logs as a nuScenes root: tables, sensor files, raster mask and map expansion."""

import json
from collections import defaultdict

import numpy as np
from made_up_logs import CROSSWALK, JUNCTION_LANES, LANES, ROAD, SPEED_MPS, lane_outline
from PIL import Image, ImageDraw

ORIGIN = np.array([30.0, 40.0])  # masks cover positive coordinates only
CITY = "boston-seaport"
TIMES_S = np.arange(17) / 2 + 0.1 * (np.arange(17) == 6)  # one keyframe comes late, as in real logs
CAMERA_LEAD_S = 0.04
POST = np.array([60.0, -3.0, 1.0])  # a barrier's centre; the only thing that the LiDAR hits
_LEVEL = [1.0, 0.0, 0.0, 0.0]
_TABLES = "category attribute visibility instance sensor calibrated_sensor ego_pose log scene sample"


def write_nuscenes(root, names=("scene-0001",), sensors=True, expansion=True):
    tables = {name: [] for name in [*_TABLES.split(), "sample_data", "sample_annotation", "map"]}
    tables["category"] = [
        {"token": "car", "name": "vehicle.car"},
        {"token": "post", "name": "movable_object.barrier"},
    ]
    tables["instance"] = [{"token": name, "category_token": name} for name in ("car", "post")]
    tables["log"] = [{"token": "log", "logfile": "n000-drive", "location": CITY}]
    tables["map"] = [{"token": "map", "filename": "maps/mask.png", "log_tokens": ["log"]}]
    for channel, modality, rotation in [
        ("CAM_FRONT", "camera", [0.5, -0.5, 0.5, -0.5]),
        ("LIDAR_TOP", "lidar", _LEVEL),
        ("RADAR_FRONT", "radar", _LEVEL),
    ]:
        tables["sensor"].append({"token": channel, "channel": channel, "modality": modality})
        lens = [[50.0, 0, 32], [0, 50.0, 24], [0, 0, 1]] if modality == "camera" else []
        mount = {"translation": [1.0, 0.0, 1.5], "rotation": rotation, "camera_intrinsic": lens}
        tables["calibrated_sensor"].append({"token": channel, "sensor_token": channel} | mount)
    for name in names:
        tables["scene"].append(
            {"token": name, "name": name, "log_token": "log", "first_sample_token": f"{name}_0"}
        )
        for frame in range(len(TIMES_S)):
            _add_keyframe(tables, name, frame)
    (root / "v1.0-trainval").mkdir(parents=True)
    for name, rows in tables.items():
        (root / "v1.0-trainval" / f"{name}.json").write_text(json.dumps(rows))
    _write_mask(root)
    if sensors:
        _write_sensor_files(root, tables)
    if expansion:
        _write_expansion(root)
    return root


def _place(x, y, z):
    return {"translation": [ORIGIN[0] + x, ORIGIN[1] + y, z], "rotation": _LEVEL}


def _add_keyframe(tables, scene, frame):
    token, time_s = f"{scene}_{frame}", TIMES_S[frame]
    following = f"{scene}_{frame + 1}" if frame + 1 < len(TIMES_S) else ""
    tables["sample"].append({"token": token, "timestamp": 10**15 + round(time_s * 1e6), "next": following})
    for channel, suffix, lead_s in [
        ("CAM_FRONT", "jpg", CAMERA_LEAD_S),
        ("LIDAR_TOP", "bin", 0),
        ("RADAR_FRONT", "pcd", 0.01),
    ]:
        record = {"token": token + channel, "timestamp": 10**15 + round((time_s - lead_s) * 1e6)}
        tables["ego_pose"].append(record | _place(20 + SPEED_MPS * (time_s - lead_s), 0.0, 0.0))
        links = {"sample_token": token, "ego_pose_token": token + channel, "calibrated_sensor_token": channel}
        file = {
            "filename": f"samples/{channel}/{token}.{suffix}",
            "width": 64,
            "height": 48,
            "is_key_frame": True,
        }
        tables["sample_data"].append(record | links | file)
    boxes = {"post": _place(*POST), "car": _place(40 + SPEED_MPS * time_s, 3.5, 0.8)}
    for name, place in boxes.items():
        if (name, frame) != ("car", 10):  # a dropout
            links = {"token": token + name, "sample_token": token, "instance_token": name}
            tables["sample_annotation"].append(links | place | {"size": [1.9, 4.4, 1.6]})


def _write_sensor_files(root, tables):
    for record, pose in zip(tables["sample_data"], tables["ego_pose"], strict=True):
        file = root / record["filename"]
        file.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".jpg":
            Image.fromarray(np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)).save(file)
        elif file.suffix == ".bin":
            post = np.array(_place(*POST)["translation"]) - pose["translation"] - [1.0, 0.0, 1.5]
            np.array([[*post, 51, 0], [0.5, 0.2, -0.3, 9, 0]], np.float32).tofile(file)  # and the roof


def _write_mask(root):
    mask = Image.new("L", (2800, 700))
    for ring, shade in [(ROAD, 255), (np.array([(30, 10), (60, 10), (60, 12), (30, 12)]), 0)]:
        ImageDraw.Draw(mask).polygon([(10 * x, 700 - 10 * y) for x, y in ring + ORIGIN], shade)
    (root / "maps").mkdir()
    mask.save(root / "maps/mask.png")


def _write_expansion(root):
    layers = defaultdict(list, version="1.3", canvas_edge=[3000, 3000], arcline_path_3={}, connectivity={})

    def nodes(points):
        first = len(layers["node"])
        layers["node"] += [
            {"token": f"n{first + k}", "x": x, "y": y} for k, (x, y) in enumerate(points + ORIGIN)
        ]
        return [node["token"] for node in layers["node"][first:]]

    def polygon(ring, *holes):
        token = f"p{len(layers['polygon'])}"
        inner = [{"node_tokens": nodes(hole)} for hole in holes]
        layers["polygon"].append({"token": token, "exterior_node_tokens": nodes(ring), "holes": inner})
        return token

    def add(layer, ring, **fields):
        layers[layer].append(
            {"token": f"{layer}{len(layers[layer])}", "polygon_token": polygon(ring)} | fields
        )

    def box(x0, y0, x1, y1):
        return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], float)

    lanes = {**LANES, 8: ((110, -40), (110, -10), [7]), 9: ((2000, 0), (2100, 0), [])}
    for lane, (start, end, onward) in lanes.items():
        dx, dy = np.subtract(end, start)
        pose = [*(start + ORIGIN), np.arctan2(dy, dx)]
        arc = {
            "start_pose": pose,
            "shape": "LSR",
            "radius": 999.0,
            "segment_length": [0, np.hypot(dx, dy), 0],
        }
        layers["arcline_path_3"][str(lane)] = [arc]
        layers["connectivity"][str(lane)] = {"incoming": [], "outgoing": [str(after) for after in onward]}
        outline = lane_outline(lane) if lane in LANES else box(*np.subtract(start, 1.75), *np.add(end, 1.75))
        if lane in JUNCTION_LANES:
            add("lane_connector", outline, token=str(lane))
        else:
            paint = [{"node_token": "n0", "segment_type": kind} for kind in ("DOUBLE_DASHED_WHITE", "NIL")]
            sides = {
                "left_lane_divider_segments": paint if lane == 1 else [],
                "right_lane_divider_segments": [],
            }
            add("lane", outline, token=str(lane), **sides)
    layers["drivable_area"] = [{"token": "d", "polygon_tokens": [polygon(ROAD, box(30, 10, 60, 12)), None]}]
    layers["polygon"].append({"token": None, "exterior_node_tokens": [], "holes": []})
    add("road_segment", box(100, -10, 120, 15), is_intersection=True)
    add("road_segment", box(0, -2, 100, 9), is_intersection=False)
    add("ped_crossing", CROSSWALK)
    add("carpark_area", box(70, -8, 80, -2))
    add("stop_line", box(108, -14, 112, -12), stop_line_type="STOP_SIGN")
    empty = {
        name: []
        for name in ("line", "road_block", "walkway", "road_divider", "lane_divider", "traffic_light")
    }
    (root / "maps/expansion").mkdir()
    (root / f"maps/expansion/{CITY}.json").write_text(json.dumps(empty | layers))
