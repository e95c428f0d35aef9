"""Makes a leader stop hard, and sees whether its follower hits it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import Constraint, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.paths import project, project_poses
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.traffic.state import AT_REST_MPS

from .gaps import gaps_m
from .present import HORIZON_S, NOW, Present

_LEADER_MPS2 = 5.0
_FOLLOWER_MPS2 = 6.0
_REACTION_S = 0.5
_LONGEST_HEADWAY_S = 4.0
_IN_LANE_M = 1.2
_IN_LANE_RAD = 0.5
_LATE_S = 1.0


def find_pairs(present: Present) -> list[tuple[int, int]]:
    """Leaders and followers, where the log holds the follower throughout and it has room to stop."""
    lanes, log, drivers, vehicles = present.scene.lanes, present.log, present.drivers(), present.vehicles()
    pairs = []
    for follower in drivers:
        lane, speed = present.lane_of(follower), present.speed_mps(follower)
        if lane is None or not log.valid[follower].all():
            continue
        path = lanes.chain_path(lanes.extend([lane], _LONGEST_HEADWAY_S * speed + 10.0))
        along_m, left_m, skew_rad = project_poses(path, log.poses[vehicles, NOW]).T
        along_m -= project(path, *log.poses[follower, NOW, :2])[0]
        ahead = (
            (vehicles != follower)
            & (along_m > 0)
            & (abs(left_m) < _IN_LANE_M)
            & (abs(skew_rad) < _IN_LANE_RAD)
        )
        if not ahead.any():
            continue
        leader = int(vehicles[ahead][along_m[ahead].argmin()])
        gap_m = along_m[ahead].min() - log.sizes_m[[leader, follower], 0].mean()
        room_m = gap_m + present.speed_mps(leader) ** 2 / (2 * _LEADER_MPS2)
        can_stop = room_m > speed * _REACTION_S + speed**2 / (2 * _FOLLOWER_MPS2)
        if leader in drivers and 0 < gap_m < _LONGEST_HEADWAY_S * speed and can_stop:
            pairs.append((leader, follower))
    return pairs


def stop_leaders(model: TrafficModel, present: Present, seed: int) -> Counter[str]:
    pairs = find_pairs(present)
    rows = [
        (present.alive(leader, HORIZON_S), present.alive(follower, HORIZON_S), _hard_stop(present, leader))
        for leader, follower in pairs
    ]
    counts = Counter(asked=len(pairs), refused=0, stopped_hard=0, hits=0, replay_hits=0)
    for (leader, follower), tracks in zip(pairs, present.roll(model, rows, HORIZON_S, seed), strict=True):
        if tracks is None:
            counts["refused"] += 1
            continue
        due = NOW + round((present.speed_mps(leader) / _LEADER_MPS2 + _LATE_S) / STEP_S)
        counts["stopped_hard"] += bool(tracks.speeds(leader)[NOW : due + 1].min() < AT_REST_MPS)
        pair = tracks.take([leader, follower])
        counts["hits"] += _touch(pair)
        counts["replay_hits"] += _touch(
            replace(pair, poses=np.stack([pair.poses[0], present.log.poses[follower]]))
        )
    return counts


def _hard_stop(present: Present, agent: int) -> Constraint:
    return Constraint(
        present.log.ids[agent],
        0.0,
        HORIZON_S,
        action=MetaAction.STATIONARY,
        speed=SpeedIntent.HARD_BRAKE,
        acceleration_mps2=_LEADER_MPS2,
    )


def _touch(pair: Tracks) -> bool:
    return bool((gaps_m(pair, 0) <= 0).any())
