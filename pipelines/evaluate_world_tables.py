"""The world model's evaluation as Markdown tables."""

from collections.abc import Mapping, Sequence
from typing import Any

from .evaluate_tables import markdown

Part = Mapping[str, Any]

_TITLES = {
    "iou": "IoU",
    "found": "Found",
    "reference_likeness": "Like the reference",
    "feature_likeness": "By features",
    "drift": "Drift",
    "rot_err": "RotErr",
    "trans_err": "TransErr",
    "position_err_m": "Mean error m",
    "place_kept": "Place: IoU",
    "look_kept": "Look: likeness",
    "vehicle_change": "Change on it",
    "other_change": "Change elsewhere",
    "rot_err_change": "Camera: RotErr",
    "trans_err_change": "Camera: TransErr",
}
_NAMES = {
    "vae": "VAE round trip",
    "true": "true video",
    "ignored": "edit ignored",
    "own": "full layout",
    "boxes": "boxes alone",
    "none": "no layout",
    "no_local": "no local branch",
    "no_prope": "no PRoPE",
    "other_noise": "other noise",
    "fid": "FID",
    "fvd": "FVD",
    "frame_distance": "frames, stand-in",
    "clip_distance": "clips, stand-in",
}
_CAMERA = ("rot_err", "trans_err", "position_err_m")
_IDENTITY = ("reference_likeness", "feature_likeness", "drift")


def tables(summary: Part) -> str:
    edits, made = summary["edits"], [_targets(summary["targets"])]
    changes = {
        f"{_name(edit)}: {_name(source)}": scores
        for edit, sources in edits.items()
        for source, scores in sources.items()
        if edit != "unedited" and source in ("model", "true")
    }
    effects = ("place_kept", "look_kept", "other_change", "rot_err_change", "trans_err_change")
    made += [
        _table("Against the unedited video", changes, effects, intervals=False),
        _table("Unedited", {k: v for k, v in edits["unedited"].items() if k != "ignored"}, ("iou", *_CAMERA)),
        _table("Moved box", edits["moved"], ("iou", "found")),
        _table("Reference image", edits["reference"], (*_IDENTITY, "iou")),
        _table("Changed action", edits["action"], (*_CAMERA, "iou")),
    ]
    if ablations := summary.get("ablations"):
        actions = {
            f"{_name(layout)}: {_name(branches)}": scores
            for layout, rows in ablations["action"].items()
            for branches, scores in rows.items()
        }
        made += [
            _table("Structure", ablations["structure"], ("iou", "found")),
            _table("Action branches", actions, _CAMERA),
            _table("T_id", ablations["identity"], (*_IDENTITY, "iou", "other_change")),
        ]
    if distances := summary["distances"]:
        rows = (
            [_name(key), found["network"], found["samples"], _number(found["model"]), _number(found["vae"])]
            for key, found in distances.items()
        )
        made.append(markdown(["Fréchet distance", "Network", "Samples", "Model", "VAE round trip"], rows))
    return "\n\n".join(made)


def _targets(targets: Part) -> str:
    return markdown(
        ["Target", "Needed", "Measured (95%)", "Met"],
        (
            [
                key,
                f">= {found['at_least']}" if "at_least" in found else f"<= {found['at_most']}",
                _cell(found, intervals=True),
                "yes" if found["met"] else "NO",
            ]
            for key, found in targets.items()
        ),
    )


def _table(title: str, rows: Part, keys: Sequence[str], intervals: bool = True) -> str:
    keys = [key for key in keys if all(key in scores for scores in rows.values())]
    return markdown(
        [title, *(_TITLES[key] for key in keys)],
        ([_name(name), *(_cell(scores[key], intervals) for key in keys)] for name, scores in rows.items()),
    )


def _name(key: str) -> str:
    return _NAMES.get(key, key)


def _cell(estimate: Part, intervals: bool) -> str:
    low, high = map(_number, estimate["interval"])
    return _number(estimate["mean"]) + (f" ({low} to {high})" if intervals else "")


def _number(value: float) -> str:
    return f"{value:z.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
