"""Simulated agent-seconds, and the time that they take."""

import copy
import time
from dataclasses import replace

from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.protocols import TrafficModel

from .present import NOW, Present

SPAN_S = 8.0


def time_rollouts(model: TrafficModel, present: Present, batch: int, seed: int) -> dict[str, float]:
    """Only agents that are present count, and only after the present. The history's cost is included."""
    # A new scene and map, so that a model cannot reuse what it has encoded.
    unseen = copy.copy(present)
    unseen.scene = replace(present.scene, map=replace(present.scene.map))
    began = time.perf_counter()
    rollouts = unseen.roll_freely(model, [()] * batch, SPAN_S, seed)
    seconds = time.perf_counter() - began
    steps = sum(int(tracks.valid[:, NOW + 1 :].sum()) for tracks in rollouts)
    return {"agent_seconds": steps * STEP_S, "seconds": seconds}
