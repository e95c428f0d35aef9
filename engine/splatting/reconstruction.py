"""From a log to its reconstruction: made once, and resumed if that was interrupted."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np
import torch

from hardmile.engine.learning import (
    CHECKPOINT_FILE,
    Checkpoint,
    Diverged,
    Report,
    load_checkpoint,
    save_checkpoint,
    train,
)
from hardmile.engine.logs.files import size_stamp
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import BadInput, Folder

from .capture import read_capture
from .depths import find_depths
from .files import FILE, Reconstruction, load_reconstruction
from .quality import measure
from .raster.cuda import require_gsplat
from .raster.threads import keep_freed_memory
from .recipe import SplatRecipe
from .seeding import seed_graph
from .settings import Settings


def fingerprint(scene: Scene) -> str:
    """Of all that a reconstruction is made from, wherever its files lie and whatever map the scene has."""
    files = scene.sensors.files if scene.sensors else ()
    numbers = [scene.tracks.poses, scene.tracks.sizes_m, *(file.world_from_ego for file in files)]
    # To the millimetre, since two machines may read one log differently in the last bits.
    parts = [np.rint(array * 1000).astype(np.int64).tobytes() for array in numbers]
    parts.append(repr((scene.tracks.ids, [(f.sensor, f.step, size_stamp(f.path)) for f in files])).encode())
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def reconstruct_scene(
    scene: Scene,
    folder: Folder | str,
    settings: Settings = Settings(),  # noqa: B008
    device: str = "cpu",
    on_progress: Callable[[Report], None] | None = None,
    checkpoint_every_s: float = 60.0,
) -> Reconstruction:
    """What `folder` already holds for this log and these settings, or else a new one, left there."""
    started, home, on = time.perf_counter(), Folder.at(folder), torch.device(device)
    source = {"scene": scene.id, "drive": scene.drive, "fingerprint": fingerprint(scene)}
    key = source | {"settings": asdict(settings)}
    if on.type == "cuda":
        require_gsplat()
    if home.has(FILE) and key.items() <= (earlier := load_reconstruction(home, on)).notes.items():
        return earlier

    keep_freed_memory()
    home.remove_partials()
    logged, held_out = read_capture(scene, settings)
    capture = logged if settings.lidar else replace(logged, sweeps=())
    depths, stereo, guesses = find_depths(capture, on)
    recipe = SplatRecipe(seed_graph(capture, stereo, guesses, settings.road, on), capture, depths, settings)

    def save(checkpoint: Checkpoint) -> None:
        if checkpoint.step < recipe.steps:
            save_checkpoint(home, replace(checkpoint, state=checkpoint.state | {"key": key}))

    resume = load_checkpoint(home)
    resume = resume if resume and resume.state.get("key") == key else None
    try:
        train(
            recipe,
            resume=resume,
            on_checkpoint=save,
            on_progress=on_progress,
            checkpoint_every_s=checkpoint_every_s,
        )
    except Diverged as error:
        raise BadInput(scene.id, f"its reconstruction failed: {error}", "reconstruction_failed") from error
    parts = {"train": measure(recipe.graph, logged), "holdout": measure(recipe.graph, held_out)}
    seconds = time.perf_counter() - started + (resume.history[-1].seconds if resume else 0.0)
    recipe.notes = (
        key | {name: found and asdict(found) for name, found in parts.items()} | {"seconds": seconds}
    )
    recipe.export(home, FILE)
    home.remove(CHECKPOINT_FILE)
    return load_reconstruction(home, on)
