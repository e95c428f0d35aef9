"""From what a user gives as `weights` to a model, and that model's inputs. Light until one is opened."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from hardmile.engine.rendering import LayoutSceneRenderer
from hardmile.engine.rendering.palette import COLOURS, Paint
from hardmile.engine.scene.sensors import Camera
from hardmile.engine.storage import HardmileError

from .controls import GREY, Cue, draw_layout, paste_references
from .script import Script
from .wireframes import draw_wireframes, texture

if TYPE_CHECKING:
    import torch

    from .conventions import Conventions

_SCENARIO_COLOURS = COLOURS * ~np.isin(np.arange(len(COLOURS)), (Paint.GROUND, Paint.ROAD))[:, None]
_AHEAD = np.cos(np.radians(30))


def require_extra(*more: str) -> None:
    for name in ("diffusers", "transformers", "accelerate", *more):
        if not find_spec(name):
            raise HardmileError(f"the world model needs {name}; install it with: pip install '.[world]'")


def open_world_model(weights: str, device: "str | torch.device" = "cpu") -> Any:
    """A `WorldModel`; or for `cosmos` a `CosmosModel`, with the same `conventions`, `digest` and `generate`.

    `weights` is `tiny`, `composia[:FOLDER]`, `cosmos[:FOLDER]`, a weights file or a training run's folder.
    """
    require_extra()
    from . import cosmos, model, release

    name, _, source = weights.partition(":")
    if name == "composia":
        return release.open_release(source or release.REPOSITORY, device)
    if name == "cosmos":
        return cosmos.CosmosModel.load(source or cosmos.REPOSITORY, device)
    return model.WorldModel.load(model.BUNDLED_WEIGHTS if weights == "tiny" else weights, device)


def weights_identity(weights: str) -> str:
    """The `digest` that the model will have. It downloads and checks the files, and builds no network."""
    require_extra()
    from hardmile.engine.learning import load_weights

    from . import cosmos, model

    name, _, source = weights.partition(":")
    if name == "composia":
        return open_world_model(weights, "meta").digest
    if name == "cosmos":
        return cosmos.cosmos_digest(source or cosmos.REPOSITORY)
    file = model.BUNDLED_WEIGHTS if weights == "tiny" else weights
    return load_weights(file, model.KIND, model.VERSION).digest


def usable_cameras(conventions: "Conventions", cameras: Sequence[Camera]) -> list[Camera]:
    """Those of a rig whose pictures these weights can make."""
    if not conventions.front_only:
        return list(cameras)
    ahead = [camera for camera in cameras if camera.ego_from_camera[0, 2] > _AHEAD]
    return sorted(ahead, key=lambda camera: -camera.ego_from_camera[0, 2])[:1]


def layout_and_cue(
    conventions: "Conventions",
    stage: LayoutSceneRenderer,
    script: Script,
    references: Mapping[int, np.ndarray],
) -> tuple[np.ndarray, Cue | None]:
    """As those weights expect them. `references` maps an agent's index to a picture (h, w, 3) of it."""
    if len(usable_cameras(conventions, script.cameras)) < len(script.cameras):
        asked = ", ".join(camera.name for camera in script.cameras)
        raise HardmileError(f"these weights make the front camera's pictures alone, not those of {asked}")
    if references and not conventions.inpaints:
        raise HardmileError("these weights take no reference image; leave it out, or use other weights")
    if conventions.layout == "wireframe":
        pictures, layout = draw_wireframes(script), draw_layout(stage, script, False) if references else None
    else:
        layout = draw_layout(
            stage, script, True, _SCENARIO_COLOURS if conventions.layout == "scenario" else None
        )
        pictures = layout.pictures
    if layout is None or not references:
        return pictures, None
    backdrop = texture(*script.shape[1:]) if conventions.textured_cue else GREY
    return pictures, paste_references(script, layout, references, backdrop)
