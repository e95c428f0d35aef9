"""Makes the town's map more like a real one: wide kerbside lanes, missing lanes, no traffic rules."""

from dataclasses import replace

import numpy as np

from hardmile.engine.scene.lane_graph import LEFT, RIGHT
from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.road_map import Lights, RoadMap
from hardmile.engine.scene.scene import Scene
from hardmile.engine.town.network import Town

_WIDENED_SHARE = 0.5
_CROPPED_SHARE = 0.3
_PATCHY_SHARE = 0.15
_UNSIGNED_SHARE = 0.6
_PAST_THE_CROP_M = 50.0
_WHOLE_MAP_M = 1e4


def flawed(rng: np.random.Generator, town: Town, scene: Scene) -> Scene:
    """Where the map is cropped, tracks run on for a little way past its lanes."""
    road, tracks, ego = scene.map, scene.tracks, scene.tracks.poses[scene.ego]
    if rng.random() < _WIDENED_SHARE:
        road = _widened(road, LEFT if town.left_hand else RIGHT, rng.uniform(0.8, 2.4))
    if rng.random() < _PATCHY_SHARE:
        road = _banished(road, rng.random(len(road.lane_ids)) < rng.uniform(0.02, 0.1))
    middle, radius_m = ego[:, :2].mean(axis=0), _WHOLE_MAP_M
    if rng.random() < _CROPPED_SHARE:
        radius_m = np.hypot(*(ego[:, :2] - middle).T).max() + rng.uniform(30.0, 90.0)
    road, new_index = road.around(middle, radius_m)
    lights = scene.lights.renumbered(new_index)
    in_reach = np.linalg.norm(tracks.poses[..., :2] - middle, axis=2) < radius_m + _PAST_THE_CROP_M
    if rng.random() < _UNSIGNED_SHARE:
        unknown_mps = np.full(len(road.lane_ids), np.nan)
        road = replace(road, signs=np.zeros_like(road.signs), speed_limits_mps=unknown_mps)
        lights = Lights().during(0, tracks.steps)
    return replace(scene, tracks=replace(tracks, valid=tracks.valid & in_reach), map=road, lights=lights)


def _widened(road: RoadMap, side: int, by_m: float) -> RoadMap:
    """The kerbside lanes take in the strip where cars park."""
    edges = (road.left_boundaries, road.right_boundaries)[side]
    kerbside = (road.neighbors[:, side] < 0) & ~road.in_intersection & road.for_vehicles
    outward = edges.points - road.centerlines.points  # the town's lanes have their points abreast
    outward *= (by_m * np.repeat(kerbside, np.diff(edges.offsets)) / np.hypot(*outward.T))[:, None]
    edges = Polylines(edges.points + outward, edges.offsets)
    road = replace(road, left_boundaries=edges) if side == LEFT else replace(road, right_boundaries=edges)
    return replace(
        road, drivable=Polylines.of([*road.drivable, *road.outlines.take(np.flatnonzero(kerbside))])
    )


def _banished(road: RoadMap, lanes: np.ndarray) -> RoadMap:
    """Moves the lanes of a mask (L,) so far off that `RoadMap.around` drops them."""

    def moved(edges: Polylines) -> Polylines:
        away_m = 10 * _WHOLE_MAP_M * np.repeat(lanes, np.diff(edges.offsets))
        return Polylines(edges.points + away_m[:, None], edges.offsets)

    return replace(
        road, left_boundaries=moved(road.left_boundaries), right_boundaries=moved(road.right_boundaries)
    )
