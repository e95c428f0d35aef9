"""A ScenarioNet scene's `map_features` and `dynamic_map_states`."""

from typing import Any

import numpy as np
import shapely

from hardmile.engine.scene.road_map import Lane, Light, Lights, RoadMap, Sign

from .areas import polygons_of
from .drivable import drivable_from_lanes
from .lane_network import Sketch, bare_lane, complete_lanes, find_junction_lanes, paint_boundaries
from .lane_shapes import mark_named
from .maps import check_map_points, lane_polygons, make_map, near_region

_CONNECTOR = "LANE_SURFACE_UNSTRUCTURE"
_MPS_PER = {"speed_limit_kmh": 1 / 3.6, "speed_limit_mph": 0.44704}
_LIGHTS = {
    "STOP": Light.RED,
    "RED": Light.RED,
    "CAUTION": Light.YELLOW,
    "YELLOW": Light.YELLOW,
    "GO": Light.GREEN,
    "GREEN": Light.GREEN,
}


def read_map(scenario: dict[str, Any], region: shapely.Geometry, from_nuscenes: bool) -> RoadMap:
    features = {str(name): feature for name, feature in (scenario.get("map_features") or {}).items()}
    kinds = {name: str(feature.get("type")) for name, feature in features.items()}
    shapes = {name: _points(f.get("polyline", f.get("polygon", ()))) for name, f in features.items()}
    check_map_points(list(shapes.values()), sum(kind.startswith("LANE_") for kind in kinds.values()))
    # The nuScenes converter stores the outline of the road, holes included, as if it were painted lines.
    outlines = [name for name in shapes if from_nuscenes and name.startswith("boundary_")]
    road = polygons_of(shapes.pop(name) for name in outlines)
    near = [
        name for name, kept in zip(shapes, near_region(list(shapes.values()), region), strict=True) if kept
    ]

    def named(*prefixes: str, least_points: int = 2) -> list[str]:
        return [n for n in near if kinds[n].startswith(prefixes) and len(shapes[n]) >= least_points]

    sketches = [_sketch(name, features[name], shapes[name]) for name in named("LANE_", least_points=1)]
    check_map_points([sketch.outline for sketch in sketches if sketch.outline is not None], 0)
    lanes = complete_lanes(sketches)
    if not lanes:
        return RoadMap.from_lanes()
    _add_rules(lanes, scenario, from_nuscenes)
    if _CONNECTOR not in kinds.values():
        find_junction_lanes(lanes)
    painted = named("ROAD_LINE_")
    paint_boundaries(lanes, [shapes[name] for name in painted], [mark_named(kinds[name]) for name in painted])

    if len(road):
        inside = _inside_odd_count(road, region)
        drivable = shapely.union_all([inside, *lane_polygons([x for x in lanes if not x.in_intersection])])
    else:
        edges = [shapes[name] for name in named("ROAD_EDGE_BOUNDARY", "ROAD_EDGE_MEDIAN")]
        drivable = drivable_from_lanes(lanes, edges, [shapes[name] for name in named("DRIVEWAY")])
    return make_map(lanes, drivable, [shapes[name] for name in named("CROSSWALK")])


def read_lights(scenario: dict[str, Any], road_map: RoadMap, frames: np.ndarray) -> Lights:
    """`frames` (T,) is the logged frame that each step falls in."""
    index = {name: lane for lane, name in enumerate(road_map.lane_ids)}
    signals = sorted((index[name], states) for name, states in _signals(scenario).items() if name in index)
    states = [np.array([*map(_light, names)], np.uint8).take(frames, mode="clip") for _, names in signals]
    lanes = np.array([lane for lane, _ in signals], np.int64)
    return Lights(lanes, np.array(states, np.uint8).reshape(len(lanes), len(frames)))


def _signals(scenario: dict[str, Any]) -> dict[str, list[str]]:
    """The names of each signalled lane's states."""
    signals = {}
    for name, signal in (scenario.get("dynamic_map_states") or {}).items():
        states = ((signal or {}).get("state") or {}).get("object_state")
        if states is not None and len(states):
            signals[str(signal.get("lane", name))] = [str(state) for state in states]
    return signals


def _light(name: str) -> Light:
    return Light.UNKNOWN if "FLASHING" in name else _LIGHTS.get(name.rpartition("_")[2], Light.UNKNOWN)


def _points(values: Any) -> np.ndarray:
    if values is None or not len(values):
        return np.empty((0, 2))
    return np.atleast_2d(np.array(values, np.float64))[:, [0, 1]]


def _names(values: Any) -> list[str]:
    return [] if values is None else [str(value) for value in np.ravel(values).tolist()]


def _sketch(name: str, feature: dict[str, Any], centerline: np.ndarray) -> Sketch:
    lane = bare_lane(name, centerline, _names(feature.get("exit_lanes")))
    lane.left_neighbor = _longest_neighbor(feature.get("left_neighbor"))
    lane.right_neighbor = _longest_neighbor(feature.get("right_neighbor"))
    lane.in_intersection = feature["type"] == _CONNECTOR
    lane.for_vehicles = feature["type"] != "LANE_BIKE_LANE"
    limits_mps = [float(feature.get(key) or 0) * mps for key, mps in _MPS_PER.items()]
    lane.speed_limit_mps = next((limit for limit in limits_mps if 0 < limit < np.inf), np.nan)
    return Sketch(lane, _points(feature.get("polygon")), _names(feature.get("entry_lanes")))


def _longest_neighbor(listed: Any) -> str | None:
    """Waymo lists each stretch beside another lane. Bare ids may be a whole carriageway's, so go unused."""
    stretches = [item for item in (() if listed is None else listed) if isinstance(item, dict)]
    if not stretches:
        return None
    longest = max(
        stretches, key=lambda s: int(s.get("self_end_index", 0)) - int(s.get("self_start_index", 0))
    )
    return str(longest["feature_id"])


def _add_rules(lanes: list[Lane], scenario: dict[str, Any], from_nuscenes: bool) -> None:
    signs = [f for f in scenario["map_features"].values() if f.get("type") == "STOP_SIGN"]
    stopping = {name for sign in signs for name in _names(sign.get("lane"))}
    signals = _signals(scenario)
    for lane in lanes:
        if lane.id in stopping or "LANE_STATE_FLASHING_STOP" in signals.get(lane.id, ()):
            lane.sign = Sign.STOP
        if from_nuscenes:  # which has no limits; its converter writes 100 km/h on connectors
            lane.speed_limit_mps = np.nan


def _inside_odd_count(polygons: np.ndarray, region: shapely.Geometry) -> shapely.Geometry:
    area = shapely.Polygon()
    for polygon in polygons[shapely.intersects(polygons, region)]:
        area = area.symmetric_difference(polygon)
    return area.intersection(region)
