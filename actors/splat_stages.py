"""The stages that only scenes with pictures go through. The engine's part is imported on use, with torch."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hardmile.engine.editing.framing import render_variants
from hardmile.engine.editing.unedited import add_controls
from hardmile.engine.editing.unit import Unit
from hardmile.engine.scene.scene import Scene
from hardmile.engine.shards import Quality
from hardmile.engine.storage import BadInput, Folder

from .stages import Resident, Stage

if TYPE_CHECKING:
    from hardmile.engine.learning import Report
    from hardmile.engine.splatting import SplatRenderer

_MOST_THREADS = 8  # there is a worker for each core, and few of them may have a scene to reconstruct
_LINE_EVERY_S = 30.0


@dataclass
class RequirePictures(Stage):
    name = "check"

    def applies_to(self, scene: Scene) -> bool:
        return not scene.pictured

    def work(self, unit: Unit, scene: Scene) -> int:
        raise BadInput(unit.entry.file, "has no camera images to reconstruct from", "no_sensor")


@dataclass
class _SplatStage(Stage):
    renderer: "Resident[SplatRenderer]"

    def applies_to(self, scene: Scene) -> bool:
        return scene.pictured

    def _threads(self) -> AbstractContextManager[None]:
        import torch

        from hardmile.engine.splatting.raster import using_threads

        torch.set_num_threads(1)  # a planner in this worker may have raised it
        return using_threads(min(len(os.sched_getaffinity(0)), _MOST_THREADS))


@dataclass
class Reconstruct(_SplatStage):
    """For the scenes that have variants to render."""

    name = "reconstruct"

    def work(self, unit: Unit, scene: Scene) -> int:
        if not unit.variants:
            return 0
        with self._threads():
            self.renderer.model.reconstruct(scene, _announcer(scene))
        return int(not unit.earlier.kinds.total())


@dataclass
class ReconstructAndExport(_SplatStage):
    name = "reconstruct"

    def work(self, unit: Unit, scene: Scene) -> int:
        from hardmile.engine.splatting import folder_name, write_ply

        with self._threads():
            made = self.renderer.model.reconstruct(scene, _announcer(scene))
        write_ply(Folder.at(self.renderer.model.folder) / folder_name(scene.id), made.graph)
        parts = ((part, made.notes[part]) for part in ("train", "holdout"))
        unit.quality = [
            Quality(scene.id, folder_name(scene.id), part, **found) for part, found in parts if found
        ]
        return 1


@dataclass
class RenderSplats(_SplatStage):
    name = "render"
    frames: int
    min_coverage: float
    controls: bool

    def work(self, unit: Unit, scene: Scene) -> int:
        if offered := len(unit.variants):
            if self.controls:
                add_controls(unit, scene)
            with self._threads():
                opened = self.renderer.model.open(scene)
                render_variants(unit, scene, opened, "splat", self.frames, self.min_coverage)
        return offered


def _announcer(scene: Scene) -> Callable[["Report"], None]:
    """Ray passes what a worker prints to the driver's terminal."""
    due = 0.0

    def announce(report: "Report") -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LINE_EVERY_S
            print(f"Reconstructing {scene.id}: {report.step / report.steps:.0%}", flush=True)

    return announce
