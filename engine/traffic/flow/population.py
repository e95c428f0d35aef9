"""The lifecycle tokens' input, seen from the ego: logs gain and lose tracks by range and occlusion."""

import math
from typing import NamedTuple

import numpy as np

from hardmile.engine.scene.compiled import kernel
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.visibility import blocks_view
from hardmile.engine.traffic.state import AT_REST_MPS

from .neighbours import clip
from .segments import COS, SIN, Segments, X, Y, relative_to

CROWD_FEATURES = 5
SITES = 256  # the lane segments, nearest to the ego, at which an agent may enter
SITE_FEATURES = 12
_BEARINGS = 128


def take_census(valid: np.ndarray) -> tuple[float, float]:
    """The usual count of agents and their entries a second, from the validity (A, T) of a stretch of log."""
    entries = (valid.any(axis=1) & ~valid[:, 0]).sum()
    return float(valid.sum(axis=0).mean()), float(entries / (max(valid.shape[1] - 1, 10) * STEP_S))


class Moment(NamedTuple):
    """All agents at one step."""

    poses: np.ndarray  # (A, 3)
    velocities: np.ndarray  # (A, 2)
    valid: np.ndarray  # (A,)
    sizes_m: np.ndarray  # (A, 3)
    ego: int
    usual_count: float
    usual_entries_per_s: float


@kernel
def describe_crowd(now: Moment, out: np.ndarray) -> None:
    count, velocity = now.valid.sum(), now.velocities[now.ego]
    out[0], out[1] = math.log((count + 1) / 25), clip(4 * math.log((count + 3) / (now.usual_count + 3)), 3)
    out[2] = math.log(now.usual_entries_per_s + 0.2)
    out[3] = out[2] - math.log((now.usual_count + 1) / 25)
    out[4] = math.hypot(velocity[0], velocity[1]) / 8


@kernel
def cast_shadows(now: Moment) -> np.ndarray:
    """For each bearing from the ego, how far it sees."""
    depths_m, ego = np.full(_BEARINGS, np.inf), now.poses[now.ego]
    for a in range(len(now.valid)):
        if now.valid[a] and a != now.ego and blocks_view(now.sizes_m[a]):
            dx, dy = now.poses[a, 0] - ego[0], now.poses[a, 1] - ego[1]
            bearing, distance_m = math.atan2(dy, dx), math.hypot(dx, dy)
            skew = now.poses[a, 2] - bearing
            across_m = now.sizes_m[a, 0] * abs(math.sin(skew)) + now.sizes_m[a, 1] * abs(math.cos(skew))
            half = int(math.atan2(0.5 * across_m, distance_m) / (2 * math.pi) * _BEARINGS + 0.5)
            middle = _bearing_bin(bearing - ego[2])
            for k in range(middle - half, middle + half + 1):
                depths_m[k % _BEARINGS] = min(depths_m[k % _BEARINGS], distance_m + 1.0)
    return depths_m


@kernel
def _bearing_bin(bearing: float) -> int:
    return int((wrap_angle(bearing) / (2 * math.pi) + 0.5) * _BEARINGS + 0.5) % _BEARINGS


@kernel
def _from_ego(now: Moment, depths_m: np.ndarray, x: float, y: float) -> tuple[float, float, float]:
    """A point's distance and bearing, and 1 if it is in shadow."""
    ego = now.poses[now.ego]
    distance_m, bearing = math.hypot(x - ego[0], y - ego[1]), math.atan2(y - ego[1], x - ego[0]) - ego[2]
    return distance_m, bearing, 1.0 if depths_m[_bearing_bin(bearing)] < distance_m else 0.0


@kernel
def describe_life(now: Moment, depths_m: np.ndarray, agent: int, frames: int, out: np.ndarray) -> None:
    describe_crowd(now, out)
    distance_m, bearing, out[4] = _from_ego(now, depths_m, now.poses[agent, 0], now.poses[agent, 1])
    bearing += now.poses[now.ego, 2]
    apart = now.velocities[agent] - now.velocities[now.ego]
    out[5], out[6] = min(distance_m / 40, 5), math.exp(-frames / 4)
    out[7] = clip((apart[0] * math.cos(bearing) + apart[1] * math.sin(bearing)) / 8, 3)


@kernel
def describe_sites(now: Moment, segments: Segments, sites: np.ndarray, features: np.ndarray) -> None:
    """Fills zeroed features (SITES, SITE_FEATURES) for those lane segments."""
    depths_m, ego = cast_shadows(now), now.poses[now.ego]
    cos, sin = math.cos(ego[2]), math.sin(ego[2])
    present = np.flatnonzero(now.valid)
    for k in range(len(sites)):
        place, out = segments.places[sites[k]], features[k]
        distance_m, bearing, out[1] = _from_ego(now, depths_m, place[X], place[Y])
        out[0], out[2], out[3], out[4] = 1.0, min(distance_m / 40, 5), math.cos(bearing), math.sin(bearing)
        out[5], out[6] = place[COS] * cos + place[SIN] * sin, place[SIN] * cos - place[COS] * sin
        for a in present:
            _, left_m, squared = relative_to(place, now.poses[a, 0], now.poses[a, 1])
            if squared < 225.0:
                nearness, velocity = 1.0 - math.sqrt(squared) / 15, now.velocities[a]
                along_mps = velocity[0] * place[COS] + velocity[1] * place[SIN]
                if abs(left_m) < 1.6:
                    out[7], out[8] = max(out[7], nearness), max(out[8], nearness * along_mps / 8)
                elif abs(velocity[0]) + abs(velocity[1]) < AT_REST_MPS:
                    out[9 + (left_m > 0)] = min(out[9 + (left_m > 0)] + 0.5 * nearness, 2.0)
                else:
                    out[11] = min(out[11] + 0.5 * nearness, 2.0)


def nearest_sites(segments: Segments, pose: np.ndarray) -> np.ndarray:
    places = segments.places[: segments.first_edge]
    return np.argsort(np.hypot(places[:, X] - pose[0], places[:, Y] - pose[1]), kind="stable")[:SITES]
