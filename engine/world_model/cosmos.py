"""Cosmos 3 through diffusers, steered by layout frames as its world-scenario map."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import diffusers
import numpy as np
import torch
from PIL import Image

from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.storage import BadInput, HardmileError, raise_if_fault

from .controls import Controls
from .conventions import Conventions, Sampling
from .model import seeded
from .pretrained import (
    files_of,
    first_line,
    located,
    prompt_files,
    refuse_keys,
    sampled_digest,
    with_prompts,
)

REPOSITORY = "nvidia/Cosmos3-Nano"
CONVENTIONS = Conventions(
    height=720,
    width=1280,
    frames=101,
    shift=10.0,
    guidance=1.0,
    prompt="A realistic video of a street in daylight, from a camera on a moving car.",
    layout="scenario",
    inpaints=False,
)

_OWN = Sampling()
_CONTROL_GUIDANCE = 3.0
_FILES = (
    *(f"{part}/{name}" for part in ("transformer", "vae") for name in ("*.json", "*.safetensors")),
    "scheduler/*.json",
    "text_tokenizer/*",
)


def cosmos_digest(source: str) -> str:
    _require_guardrail()
    return _digest(located(source, _FILES))


def _require_guardrail() -> None:
    if not find_spec("cosmos_guardrail"):
        raise HardmileError("Cosmos runs only with NVIDIA's guardrail: pip install cosmos_guardrail")


def _digest(folder: Path) -> str:
    return sampled_digest([*files_of(folder, _FILES), *prompt_files(folder)])


@dataclass(eq=False)
class CosmosModel:
    pipeline: Any  # a Cosmos3OmniModularPipeline
    conventions: Conventions
    digest: str

    @classmethod
    def load(
        cls, source: str = REPOSITORY, device: torch.device | str = "cpu", guardrail: Any = None
    ) -> Self:
        """`guardrail` takes the place of NVIDIA's `CosmosSafetyChecker`."""
        from transformers import AutoTokenizer

        if guardrail is None:
            _require_guardrail()
        folder = located(source, _FILES)
        digest = _digest(folder)
        pipeline: Any = diffusers.Cosmos3OmniModularPipeline()
        dtype = torch.bfloat16 if torch.device(device).type == "cuda" else torch.float32
        # Each by name, as the pipeline's own loader only warns of one that fails.
        try:
            pipeline.update_components(
                transformer=_whole(diffusers.Cosmos3OmniTransformer, folder / "transformer", dtype),
                vae=_whole(diffusers.AutoencoderKLWan, folder / "vae", dtype),
                text_tokenizer=AutoTokenizer.from_pretrained(folder / "text_tokenizer"),
                scheduler=diffusers.UniPCMultistepScheduler.from_pretrained(
                    folder / "scheduler", flow_shift=CONVENTIONS.shift, use_karras_sigmas=False
                ),
            )
        except (OSError, ValueError) as error:
            raise_if_fault(error)
            raise HardmileError(f"Cosmos cannot be loaded from {folder} ({first_line(error)})") from error
        try:
            pipeline.enable_safety_checker(guardrail)
        except (ImportError, OSError) as error:
            raise HardmileError(
                f"Cosmos' guardrail cannot be loaded ({first_line(error)}); "
                "its weights need a Hugging Face account that has accepted their licence"
            ) from error
        pipeline.set_progress_bar_config(disable=True)
        return cls(pipeline.to(device), with_prompts(CONVENTIONS, folder), digest)

    def generate(self, controls: Controls, key: object = 0, sampling: Sampling = _OWN) -> np.ndarray:
        """(V, F, H, W, 3) uint8. The views are made one by one, and share only the layout."""
        own, (_, _, height, width) = self.conventions, controls.script.shape
        if controls.layout is None:
            raise HardmileError("Cosmos needs the layout, which also gives it the ego's motion")
        if controls.cue is not None or (controls.hole is not None and controls.hole.any()):
            raise HardmileError(
                "Cosmos takes no reference image, and cannot repaint part of a first frame; "
                "leave those out, or use other weights"
            )
        cell_px = self.pipeline.vae_scale_factor_spatial
        if height % cell_px or width % cell_px:
            raise HardmileError(f"the pictures are {width} x {height}; Cosmos needs multiples of {cell_px}")
        settings = {
            "prompt": own.prompt if controls.prompt is None else controls.prompt,
            "negative_prompt": own.negative_prompt,
            "num_inference_steps": sampling.steps or own.steps,
            "guidance_scale": own.guidance if sampling.guidance is None else sampling.guidance,
        }
        anchors = [None] * len(controls.layout) if controls.anchor is None else controls.anchor
        return np.stack(
            [
                self._view(layout, anchor, seeded(key, view), settings)
                for view, (layout, anchor) in enumerate(zip(controls.layout, anchors, strict=True))
            ]
        )

    def _view(
        self, layout: np.ndarray, anchor: Any, generator: torch.Generator, settings: dict[str, Any]
    ) -> np.ndarray:
        frames, height, width, _ = layout.shape
        # Its VAE takes 4 k + 1 frames. The pipeline would mirror the end, which drives the ego backwards.
        padded = [*layout, *[layout[-1]] * (-(frames - 1) % self.pipeline.vae_scale_factor_temporal)]
        try:
            video = self.pipeline(
                control_videos={"wsm": [Image.fromarray(picture) for picture in padded]},
                control_guidance=_CONTROL_GUIDANCE,
                video=None if anchor is None else [Image.fromarray(anchor)],
                num_first_chunk_conditional_frames=int(anchor is not None),
                num_frames=len(padded),
                num_video_frames_per_chunk=min(len(padded), self.conventions.frames),
                height=height,
                width=width,
                fps=1 / (STEP_S * self.conventions.frame_steps),
                generator=generator,
                output="videos",
                **settings,
            )
        except ValueError as error:
            if "Guardrail" not in str(error):
                raise
            raise BadInput("Cosmos", first_line(error), "guardrail") from error
        return np.stack([np.asarray(picture) for picture in video[:frames]])


def _whole(model: Any, folder: Path, dtype: torch.dtype) -> Any:
    loaded, report = model.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    refuse_keys(folder, {"missing": report["missing_keys"]})
    return loaded
