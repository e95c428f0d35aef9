"""Which verified variants become samples."""

from collections import Counter

import numpy as np

from hardmile.engine.scene.conventions import PLAN_STEPS, POSE_STRIDE
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.scene.tracks import Tracks

from .diagnosis import Failure
from .unit import Unit, Variant

_SAME_M = 0.5


def outline(
    world_from_ego: np.ndarray, label: np.ndarray, agents: Tracks, edited: tuple[str, ...]
) -> np.ndarray:
    """(N, 2): where the label and the edited agents are at each keyframe, in the world frame."""
    rows = [agents.ids.index(agent) for agent in edited if agent in agents.ids]
    keyframes = slice(0, NOW + PLAN_STEPS + 1, POSE_STRIDE)
    positions = agents.poses[rows, keyframes, :2].reshape(-1, 2)
    return transform(world_from_ego, np.vstack([label[:, :2], positions]))


def is_near_duplicate(candidate: np.ndarray, others: list[np.ndarray]) -> bool:
    """Given the outlines of samples with the same window and kind of edit."""
    return any(
        other.shape == candidate.shape and np.hypot(*(other - candidate).T).max() <= _SAME_M
        for other in others
    )


def fails_by_edit(variant: Variant) -> bool:
    """Whether the planner's first fault is to hit, crowd or cut off an edited agent."""
    if variant.probe is None:
        return False
    diagnosis = variant.probe[1]
    return diagnosis.kind is not Failure.NO_PROGRESS and diagnosis.agent in variant.edit.agents


def select(unit: Unit) -> None:
    """Keeps the Unit's quota: the planner's failures first, and among those the rarest kind."""
    kinds = Counter(unit.earlier.kinds)
    left, kept = list(unit.variants), set[str]()

    def rank(variant: Variant) -> tuple[bool, int, bool]:
        passes = variant.probe is None or variant.probe[1].kind is Failure.NONE
        return passes, kinds[variant.seed.diagnosis.kind.value], not fails_by_edit(variant)

    while left and len(kept) < unit.record.quota:
        best = min(left, key=rank)
        left.remove(best)
        kept.add(best.id)
        kinds[best.seed.diagnosis.kind.value] += 1
    for variant in left:
        unit.reject("select", "over_quota", window=variant.seed.window, edit=variant.edit.name)
    unit.variants = [variant for variant in unit.variants if variant.id in kept]
