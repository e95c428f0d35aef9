"""Means over the cases, with 95% intervals from resampling them, and the targets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hardmile.engine.scene.conventions import keyed_rng

from .cases import EDITS
from .examiner import Measured
from .features import frechet_distance
from .settings import Settings
from .trials import BRANCHES, LAYOUTS, STOPS, Trial

LEAST_IOU = 0.6
LEAST_GAIN = 0.2  # in likeness to the reference, over the unedited video
MOST_SPILL = 0.1  # the change elsewhere that a reference makes, over that on its vehicle
MOST_ERROR_SHARE = 0.5  # of the camera's error without the action branches
_RESAMPLES = 2000
_SOURCES = ("model", "vae", "true", "ignored")


def summarise(results: Sequence[Measured], settings: Settings) -> dict[str, Any]:
    draws = keyed_rng("resample", settings.seed).integers(len(results), size=(_RESAMPLES, len(results)))
    columns = {
        key: {name: np.array([each.scores[key][name] for each in results]) for name in scores}
        for key, scores in results[0].scores.items()
    }

    def rows(**keys: tuple[str, Trial]) -> dict[str, Any]:
        return {
            label: {name: _estimate(values, draws) for name, values in columns[key].items()}
            for label, key in keys.items()
            if key in columns
        }

    edits = {edit: rows(**{source: (source, Trial(edit)) for source in _SOURCES}) for edit in EDITS}
    edits["other_noise"] = rows(model=("model", Trial("unedited", other_noise=True)))
    iou, repainted = edits["moved"]["model"]["iou"], columns["model", Trial("reference")]
    spill = _estimate(repainted["other_change"], draws, over=repainted["vehicle_change"])
    gain = repainted["reference_likeness"] - columns["ignored", Trial("reference")]["reference_likeness"]
    targets = {
        "moved_iou": _target(iou, "at_least", LEAST_IOU),
        "reference_gain": _target(_estimate(gain, draws), "at_least", LEAST_GAIN),
        "reference_spill": _target(spill, "at_most", MOST_SPILL),
    }
    for layout in LAYOUTS:
        if without := columns.get(("model", Trial("action", layout, "neither"))):
            for error in ("rot_err", "trans_err"):
                share = _estimate(
                    columns["model", Trial("action", layout)][error], draws, over=without[error]
                )
                targets[f"{error}_share_{layout}"] = _target(share, "at_most", MOST_ERROR_SHARE)

    summary = {
        "clips": len(results),
        "cases": [each.name for each in results],
        "layout_iou": iou["mean"],
        "rot_err": edits["action"]["model"]["rot_err"]["mean"],
        "trans_err": edits["action"]["model"]["trans_err"]["mean"],
        "identity_similarity": edits["reference"]["model"]["reference_likeness"]["mean"],
        "identity_drift": edits["reference"]["model"]["drift"]["mean"],
        "targets": targets,
        "edits": edits,
        "distances": _distances(results, settings),
    }
    if settings.ablations:
        summary["ablations"] = {
            "structure": rows(**{layout: ("model", Trial("moved", layout)) for layout in LAYOUTS}),
            "action": {
                layout: rows(**{each: ("model", Trial("action", layout, each)) for each in BRANCHES})
                for layout in LAYOUTS
            },
            "identity": rows(**{str(s): ("model", Trial("reference", identity_until=s)) for s in STOPS}),
        }
    return summary


def _estimate(values: np.ndarray, draws: np.ndarray, over: np.ndarray | None = None) -> dict[str, Any]:
    """The mean; or with `over` the ratio of two means, resampled in pairs."""
    over = np.ones(len(values)) if over is None else over.clip(1e-9)
    interval = np.percentile(values[draws].sum(axis=1) / over[draws].sum(axis=1), [2.5, 97.5])
    return {"mean": float(values.sum() / over.sum()), "interval": interval.tolist()}


def _target(estimate: dict[str, Any], side: str, bound: float) -> dict[str, Any]:
    met = estimate["mean"] >= bound if side == "at_least" else estimate["mean"] <= bound
    return {**estimate, side: bound, "met": met}


def _distances(results: Sequence[Measured], settings: Settings) -> dict[str, Any]:
    distances = {}
    for measure in results[0].features["true"]:
        true, model, vae = (
            np.concatenate([each.features[source][measure] for each in results])
            for source in ("true", "model", "vae")
        )
        if len(true) > 1:
            distances[measure] = {
                "network": {"fid": settings.inception, "fvd": settings.i3d}.get(measure, settings.features),
                "samples": len(true),
                "model": frechet_distance(model, true),
                "vae": frechet_distance(vae, true),
            }
    return distances
