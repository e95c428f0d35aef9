"""The splat renderer over many scenes: where their reconstructions are kept, and what they borrow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch

from hardmile.engine.learning import Report
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import Folder

from .files import FILE, Reconstruction, folder_name, load_reconstruction
from .library import Asset, assets_of, lendable
from .reconstruction import fingerprint, reconstruct_scene
from .renderer import SplatSceneRenderer
from .settings import Settings


@dataclass(frozen=True)
class SplatRenderer:
    """A `Renderer`. `folder`, and `earlier` if given, hold a folder for each scene."""

    folder: Folder | str
    settings: Settings = Settings()  # noqa: RUF009
    width: int = 400
    device: str = "cpu"
    earlier: Folder | str | None = None  # is only read; a scene found there is taken whatever its settings
    lenders: tuple[Folder | str, ...] = ()  # reconstructions whose assets join each scene's own

    def reconstruct(
        self, scene: Scene, on_progress: Callable[[Report], None] | None = None
    ) -> Reconstruction:
        name = folder_name(scene.id)
        if self.earlier and (elsewhere := Folder.at(self.earlier) / name).has(FILE):
            found = load_reconstruction(elsewhere, torch.device(self.device))
            if found.notes["fingerprint"] == fingerprint(scene):
                return found
        return reconstruct_scene(
            scene, Folder.at(self.folder) / name, self.settings, self.device, on_progress
        )

    def open(self, scene: Scene) -> SplatSceneRenderer:
        return SplatSceneRenderer(scene, self.reconstruct(scene).graph, self.width, self._assets)

    @cached_property
    def _assets(self) -> list[Asset]:
        graphs = (load_reconstruction(folder, torch.device(self.device)).graph for folder in self.lenders)
        return [asset for graph in graphs for asset in lendable(assets_of(graph))]
