"""Whether a map stays as busy as in its log, once entries and exits are the model's own."""

from collections.abc import Mapping

import numpy as np
from scipy.spatial import KDTree

from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category, Tracks

from .present import NOW, Present
from .tally import Tally

_SPAN_S = 30.0
_SAMPLES = 2
_INSIDE_M = 6.0  # of a lane's centreline, which takes in kerbside parking and pavements
_FINAL_STEPS = 50


def compare_populations(
    models: Mapping[str, TrafficModel], whole: Scene, present: Present, seed: int, tally: Tally
) -> None:
    if not whole.lanes.paths:
        return
    lanes = KDTree(np.concatenate(whole.lanes.paths)[:, :2])
    tally.add("population", "log", **_census(lanes, whole.tracks))
    for name, model in models.items():
        for tracks in present.roll_freely(model, [()] * _SAMPLES, _SPAN_S, seed):
            tally.add("population", name, **_census(lanes, tracks.during(NOW, tracks.steps - NOW)))


def _census(lanes: KDTree, tracks: Tracks) -> dict[str, float]:
    """An agent enters when it is first inside and exits when it is last, so a dropout is neither."""
    inside = tracks.valid & (tracks.categories <= Category.BICYCLE)[:, None]
    inside[inside] = lanes.query(tracks.poses[inside][:, :2], distance_upper_bound=_INSIDE_M)[0] < np.inf
    ever, span_s = inside.any(axis=1), (tracks.steps - 1) * STEP_S
    return {
        "runs": 1,
        "mean_count": float(inside.sum(axis=0).mean()),
        "final_count": float(inside[:, -_FINAL_STEPS:].sum(axis=0).mean()),
        "entries_per_s": float((ever & ~inside[:, 0]).sum() / span_s),
        "exits_per_s": float((ever & ~inside[:, -1]).sum() / span_s),
    }
