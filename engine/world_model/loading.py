"""From what a user gives as `weights` to a model, and that model's inputs. Light until one is opened."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from hardmile.engine.rendering import LayoutSceneRenderer
from hardmile.engine.storage import HardmileError

from .controls import Cue, draw_layout, paste_references
from .script import Script

if TYPE_CHECKING:
    import torch

    from .conventions import Conventions


def require_extra() -> None:
    if missing := [name for name in ("diffusers", "transformers") if not find_spec(name)]:
        raise HardmileError(f"the world model needs {missing[0]}; install it with: pip install '.[world]'")


def open_world_model(weights: str, device: "str | torch.device" = "cpu") -> Any:
    require_extra()
    from .model import BUNDLED_WEIGHTS, WorldModel

    return WorldModel.load(BUNDLED_WEIGHTS if weights == "tiny" else weights, device)


def weights_identity(weights: str) -> str:
    return open_world_model(weights).digest


def layout_and_cue(
    conventions: "Conventions",
    stage: LayoutSceneRenderer,
    script: Script,
    references: Mapping[int, np.ndarray],
) -> tuple[np.ndarray, Cue | None]:
    layout = draw_layout(stage, script)
    return layout.pictures, paste_references(script, layout, references) if references else None
