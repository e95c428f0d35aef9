"""Which verified variants become samples."""

from collections import Counter

import numpy as np

from hardmile.engine.scene.conventions import PLAN_POSES, PLAN_STEPS, POSE_STRIDE, keyed_rng
from hardmile.engine.scene.geometry import transform
from hardmile.engine.scene.snapshot import NOW
from hardmile.engine.scene.tracks import Tracks

from .diagnosis import Failure
from .unit import UNEDITED, Refusal, Unit, Variant

_SAME_M = 0.5
_OTHER_LABEL_M = 2.0
_KEYFRAMES = np.arange(0, NOW + PLAN_STEPS + 1, POSE_STRIDE)


def outline(
    world_from_ego: np.ndarray, label: np.ndarray, agents: Tracks, edited: tuple[str, ...]
) -> np.ndarray:
    """(1 + E, 12, 2): where the ego and the edited agents are at each keyframe, in the world frame."""
    rows = [agents.ids.index(agent) for agent in edited if agent in agents.ids]
    ego = np.zeros((1, len(_KEYFRAMES), 2))
    ego[0, -PLAN_POSES:] = label[:, :2]
    return transform(world_from_ego, np.concatenate([ego, agents.poses[rows][:, _KEYFRAMES, :2]]))


def clash(candidate: np.ndarray, others: list[np.ndarray]) -> Refusal | None:
    """Given the outlines of the samples with the same window and kind of edit."""
    for other in (other for other in others if other.shape == candidate.shape):
        apart_m = np.hypot(other[..., 0] - candidate[..., 0], other[..., 1] - candidate[..., 1])
        if apart_m.max() <= _SAME_M:
            return Refusal("near_duplicate", "")
        # An edit of the ego alone shows in its route or its speed, which an outline leaves out.
        same_past = len(apart_m) > 1 and apart_m[:, :-PLAN_POSES].max() <= _SAME_M
        if same_past and apart_m[0].max() > _OTHER_LABEL_M:
            return Refusal(
                "ambiguous", f"another sample has this past and a label {apart_m[0].max():.1f} m away"
            )
    return None


def select(unit: Unit, unedited_share: float = 0.0) -> None:
    """Keeps the Unit's quota: the planner's failures first, evenly over kinds, the most telling of each.

    Unedited variants get their share in the order that they were drawn, whatever the planner does on them.
    """
    kinds, edits = Counter(unit.earlier.kinds), Counter[str]()
    left = [variant for variant in unit.variants if variant.edit != UNEDITED]
    total = min(unit.record.quota, len(left) / (1 - unedited_share))
    unedited = [variant.id for variant in unit.variants if variant.edit == UNEDITED]
    # Rounded by chance, or many scenes with quotas of one or two would give none.
    kept = set(unedited[: int(unedited_share * total + keyed_rng("share", *unit.key).random())])

    def rank(variant: Variant) -> tuple[int, ...]:
        probe = variant.probe
        assert probe is not None
        passes, kind = probe.diagnosis.kind is Failure.NONE, variant.seed.diagnosis.kind.value
        # A variant that fails only through its edit teaches most, so its kind may have twice the share.
        share = (kinds[kind] + 1) * (1 if probe.only_by_edit else 2)
        return passes, share, not probe.by_edit, edits[variant.edit.name]

    while left and len(kept) < unit.record.quota:
        best = min(left, key=rank)
        left.remove(best)
        kept.add(best.id)
        kinds[best.seed.diagnosis.kind.value] += 1
        edits[best.edit.name] += 1
    for variant in (variant for variant in unit.variants if variant.id not in kept):
        unit.reject("select", "over_quota", window=variant.seed.window, edit=variant.edit.name)
    unit.variants = [variant for variant in unit.variants if variant.id in kept]
