"""The stages of a job whose frames a world model generates, and how a rank of its gang opens the model."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from hardmile.engine.editing.framing import render_variants
from hardmile.engine.editing.unedited import add_controls
from hardmile.engine.editing.unit import Unit
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import HardmileError, shown
from hardmile.engine.world_model.loading import open_world_model
from hardmile.engine.world_model.renderer import WorldRenderer

from .serving import START_S, Seat
from .stages import Stage


def open_on_rank(weights: str, digest: str, seat: Seat) -> Any:
    import torch

    device = torch.device(seat.device)
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise HardmileError("renderer.gpus is set, and this torch cannot use CUDA; install one that can")
        torch.cuda.set_device(device)
    model = open_world_model(weights, device)
    if model.digest != digest:
        raise HardmileError(f"the weights {shown(weights)} changed while the job ran; restore them")
    if seat.count > 1:
        from hardmile.engine.learning import Rank
        from hardmile.engine.world_model.sharding import shard

        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(
            backend, f"file://{seat.store}", timedelta(seconds=START_S), seat.count, seat.index
        )
        shard(model.network, Rank(seat.index, seat.count, device))
    elif device.type == "cuda" and hasattr(model, "accelerated"):
        model.accelerated()
    return model


@dataclass
class CheckWorld(Stage):
    """Stops a job whose settings are wrong for its logs."""

    name = "check"
    renderer: WorldRenderer
    sensors: tuple[str, ...]  # the planner's
    town_only: bool

    def work(self, unit: Unit, scene: Scene) -> int:
        if self.town_only and scene.dataset != "town":
            raise HardmileError(
                f"{unit.entry.file} is not from the sample town, which is all that the bundled world model "
                "knows; pass renderer.weights=composia or PATH, or renderer.weights=tiny to use it anyway"
            )
        # A sensor that the log lacks is the log's fault, and mining skips it.
        logged = {file.sensor for file in scene.sensors.files} if scene.sensors else set()
        rendered = [camera.name for camera in self.renderer.cameras(scene)]
        if missing := [name for name in self.sensors if name in logged and name not in rendered]:
            raise HardmileError(
                f"the planner reads {', '.join(missing)}, and this world model renders only "
                f"{', '.join(rendered)}; pass renderer=splat"
            )
        return 1


@dataclass
class RenderWorld(Stage):
    """It needs no GPU itself, as the renderer's model is a proxy."""

    name = "render"
    renderer: WorldRenderer
    renderer_name: str
    weights: str
    frames: int
    controls: bool

    def work(self, unit: Unit, scene: Scene) -> int:
        if unit.variants:
            if self.controls:
                add_controls(unit, scene)
            render_variants(unit, scene, self.renderer.open(scene), self.renderer_name, self.frames)
        for variant in unit.variants:
            variant.renderer_weights = self.weights
        return len(unit.variants)
