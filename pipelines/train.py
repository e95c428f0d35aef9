"""`hardmile train`: a model's weights, from the sample town or from logs."""

import hashlib
import shlex
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hardmile.actors.embedded_ray import connected_ray
from hardmile.actors.scene_check import defects_of
from hardmile.actors.training import HISTORY_FILE, Training
from hardmile.engine.learning import CHECKPOINT_FILE, WEIGHTS_FILE, Recipe, load_checkpoint, weights_digest
from hardmile.engine.logs import LogEntry, find_logs
from hardmile.engine.storage import Folder, HardmileError, shown

from .models import training_recipe
from .progress import TrainingProgress, counted, say, shown_losses
from .resuming import claimed_for_training, fingerprints
from .settings import resolve
from .train_config import TrainConfig

_FILES = {CHECKPOINT_FILE, HISTORY_FILE, WEIGHTS_FILE, "summary.json"}
_SKIPS_SHOWN = 5
_CHECKPOINT_EVERY_S = 30.0
_WAN_CHECKPOINT_EVERY_S = 1800.0  # its checkpoint is about 20 GB


def train(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    config = resolve(TrainConfig, settings)
    return run_training(config, *training_recipe(config))


def run_training(
    config: TrainConfig, build_recipe: Callable[..., Recipe], recipe_identity: Mapping[str, Any]
) -> dict[str, Any]:
    out, entries = Folder.at(config.out), _find_scenes(config)
    identity = {"model": config.model, "seed": config.seed, "logs": _described(entries), **recipe_identity}
    if config.steps:
        identity["steps"] = config.steps
    with claimed_for_training(out, config, identity, _FILES) as out:
        if out.has("summary.json") and out.has(WEIGHTS_FILE):
            say(f"{out} is already finished.")
        else:
            out.write_json("summary.json", _train(config, build_recipe, entries, out, identity.get("preset")))
        summary = out.read_json("summary.json")
    source = f"draws from {counted(summary['scenes_read'], 'scene')}" if entries else "the sample town"
    if drives := summary["drives_seen"]:
        source += f" (the weights have seen {counted(drives, 'drive')})"
    role, held_out = "renderer" if config.model == "world" else "traffic", ""
    if "held_out" in summary:
        held_out = (
            "Held-out loss: {held_out_loss_before:.4g} before, {held_out_loss_after:.4g} after.\n".format(
                **summary
            )
        )
    say(
        f"Trained for {counted(summary['steps'], 'step')} on {source} in {summary['seconds']:,.0f} s. "
        f"Final losses: {shown_losses(summary['losses'])}.\n"
        f"{held_out}Weights: {out / WEIGHTS_FILE}\n"
        f"To use them: hardmile generate {role}={config.model} "
        f"{role}.weights={shlex.quote(shown(config.out))} logs=PATH planner=NAME out=DIR"
    )
    return summary


def _find_scenes(config: TrainConfig) -> Sequence[LogEntry]:
    if not config.logs:
        return []
    logs = find_logs(
        config.logs, scenes=config.scenes, split=config.split, maps=config.maps, prefer_training=True
    )
    for note in logs.notes:
        say(note)
    return logs.entries


def _described(entries: Sequence[LogEntry]) -> str:
    """Changes with the scenes and their content, but not with their place."""
    if not entries:
        return "not set"
    pairs = [(entry.scene_id, mark) for entry, mark in zip(entries, fingerprints(entries), strict=True)]
    return f"{counted(len(entries), 'scene')} ({hashlib.sha256(repr(pairs).encode()).hexdigest()[:16]})"


def _train(
    config: TrainConfig,
    build_recipe: Callable[..., Recipe],
    entries: Sequence[LogEntry],
    out: Folder,
    preset: str | None,
) -> dict[str, Any]:
    every_s = config.checkpoint_every_s
    if every_s is None:
        every_s = _WAN_CHECKPOINT_EVERY_S if preset == "wan-1.3b" else _CHECKPOINT_EVERY_S
    started = time.perf_counter()
    workers, earlier_s = _resumed(config.cluster.workers, out)
    with connected_ray(config.cluster.address):
        from hardmile.actors.ray_train import Gang

        gang = Gang.fitting(workers)
        readable, skipped = _readable(entries, config.model == "world")
        name = f"{config.model} (preset {preset})" if preset else config.model
        say(f"Training {name} on {counted(gang.workers, 'GPU' if gang.on_gpus else 'CPU worker')}.")
        with TrainingProgress() as progress:
            gang.run(Training(build_recipe, readable, out, every_s), out, progress.advance)
    final = load_checkpoint(out)
    assert final is not None
    return {
        "steps": final.step,
        "seconds": round(earlier_s + time.perf_counter() - started, 2),
        "losses": final.history[-1].losses,
        "workers": gang.workers,
        "scenes_read": len(readable),
        "drives_seen": len(final.state.get("drives", ())),
        "scenes_skipped": skipped.total(),
        "skipped": dict(skipped.most_common()),
        "weights_digest": weights_digest(config.out),
        **_held_out(final.state.get("held_out")),
    }


def _held_out(measured: Mapping[str, Mapping[str, float]] | None) -> dict[str, Any]:
    if not measured:
        return {}
    return {f"held_out_loss_{when}": each["denoised"] for when, each in measured.items()} | {
        "held_out": measured
    }


def _resumed(workers: int | None, out: Folder) -> tuple[int | None, float]:
    """The number of workers, which a run keeps since each draws its own data, and the time spent so far."""
    checkpoint = load_checkpoint(out)
    if not checkpoint:
        return workers, 0.0
    if workers not in (None, checkpoint.ranks):
        raise HardmileError(
            f"{out} was made with other settings: cluster.workers was {checkpoint.ranks} and is now "
            f"{workers}, which changes the batches. Leave it out to resume, or choose another out="
        )
    say(f"Resuming {out} after step {checkpoint.step:,}.")
    return checkpoint.ranks, checkpoint.history[-1].seconds


def _readable(entries: Sequence[LogEntry], for_pictures: bool) -> tuple[list[LogEntry], Counter[str]]:
    """Those that load, and how many of the others there are for each reason."""
    if not entries:
        return [], Counter()
    say(f"Checking {counted(len(entries), 'scene')}.")
    defects = defects_of(entries, for_pictures)
    readable = [entry for entry, defect in zip(entries, defects, strict=True) if not defect]
    skips = [defect for defect in defects if defect]
    if not readable:
        raise HardmileError(f"no scene could be read, of {len(entries):,}; {skips[0]}")
    say(f"Read {counted(len(readable), 'scene')}, skipped {len(skips):,}.")
    for skip in skips[:_SKIPS_SHOWN]:
        say(f"  {skip}")
    return readable, Counter(skip.reason for skip in skips)
