"""Compares 6 s futures with the log's, by one rule for every source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.traffic import RuleTraffic

from .baselines import FAN_MPS2, straight_on, varied_rules
from .gaps import gaps_m
from .present import HORIZON_S, NOW, Present
from .tally import Tally

SAMPLES = 6
# Values beyond a range count at its end.
BIN_EDGES = {
    "speed_mps": np.linspace(0.0, 40.0, 401),
    "acceleration_mps2": np.linspace(-10.0, 10.0, 1002),
    "yaw_rate_radps": np.linspace(-1.5, 1.5, 1502),
    "nearest_gap_m": np.linspace(0.0, 20.0, 401),
}

_LEAST_TRAVEL_M = 4.0


def measured_vehicles(present: Present) -> list[int]:
    log, vehicles = present.log, present.vehicles()
    travel_m = np.hypot(*(log.poses[vehicles, -1, :2] - log.poses[vehicles, NOW, :2]).T)
    return vehicles[log.valid[vehicles].all(axis=1) & (travel_m > _LEAST_TRAVEL_M)].tolist()


def compare_futures(models: Mapping[str, TrafficModel], present: Present, seed: int, tally: Tally) -> None:
    agents = measured_vehicles(present)
    if not agents:
        return

    def add(source: str, samples: Sequence[Tracks], guesses: Sequence[Tracks]) -> None:
        min_ade_m = np.min([_ade_m(present.log, guess, agents) for guess in guesses], axis=0)
        tally.add("realism", source, vehicles=len(agents), min_ade_m=float(min_ade_m.sum()))
        for tracks in samples:
            tally.add("realism", source, **_describe(present, tracks, agents))

    # Keeping only the measured vehicles alive would tell a model which ones are going to move.
    alive = [present.alive(agent, HORIZON_S) for agent in present.vehicles()]
    for name, model in models.items():
        if isinstance(model, RuleTraffic):
            rows = [[*alive, *row] for row in varied_rules(present, agents)]
            guesses = present.roll_freely(model, rows, HORIZON_S, seed)
            add(name, guesses[:1], guesses)
        else:
            samples = present.roll_freely(model, [alive] * SAMPLES, HORIZON_S, seed)
            add(name, samples, samples)
    fan = [straight_on(present, rate_mps2) for rate_mps2 in FAN_MPS2]
    add("constant_velocity", fan[:1], fan[:1])
    add("straight_fan", [], fan)
    add("log", [present.log], [present.log])


def _ade_m(log: Tracks, guess: Tracks, agents: list[int]) -> np.ndarray:
    errors = guess.poses[agents, NOW + 1 :, :2] - log.poses[agents, NOW + 1 :, :2]
    return np.linalg.norm(errors, axis=2).mean(axis=1)


def _describe(present: Present, tracks: Tracks, agents: list[int]) -> dict[str, int | np.ndarray]:
    # A track that the log loses is mostly a false one, which only the protocol keeps alive.
    known, valid = len(present.scene.tracks), tracks.valid.copy()
    valid[:known] &= present.log.valid[:known]
    tracks = replace(tracks, valid=valid)
    nearest_m = np.array([gaps_m(tracks, agent).min(axis=0) for agent in agents])
    poses = tracks.poses[agents, NOW:]
    on_road = present.scene.map.on_road(poses.reshape(-1, 3)).reshape(len(agents), -1)
    speeds = np.linalg.norm(tracks.velocities[agents, NOW::POSE_STRIDE], axis=2)
    values = {
        "speed_mps": speeds[:, 1:],
        "acceleration_mps2": np.diff(speeds) / (POSE_STRIDE * STEP_S),
        "yaw_rate_radps": wrap_angle(np.diff(poses[:, ::POSE_STRIDE, 2])) / (POSE_STRIDE * STEP_S),
        "nearest_gap_m": nearest_m[:, POSE_STRIDE::POSE_STRIDE],
    }
    return {
        "futures": len(agents),
        "collisions": int((nearest_m <= 0).any(axis=1).sum()),
        "off_road": int((on_road[:, 0] & ~on_road.all(axis=1)).sum()),
        **{
            name: np.histogram(np.clip(values[name], edges[0], edges[-1]), edges)[0]
            for name, edges in BIN_EDGES.items()
        },
    }
