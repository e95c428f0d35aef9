"""A world model to train, started from Wan2.1 in diffusers' format."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from hardmile.engine.storage import HardmileError, shown

from .codec import CodecShape
from .model import WorldModel
from .network import Architecture
from .presets import WAN
from .pretrained import check_fit, files_of, located, sampled_digest, without_time_layers
from .prompts import UMT5_FILES
from .recipe import untrained

_FILES = [f"{part}/{name}" for part in ("transformer", "vae") for name in ("config.json", "*.safetensors")]


def wan_digest(source: str) -> str:
    """Downloads a repository, so that the workers find it in the cache."""
    patterns = [*_FILES, *UMT5_FILES]
    return sampled_digest(files_of(located(source, patterns), patterns))


def start_from_wan(source: str, seed: int, device: torch.device | str = "cpu") -> WorldModel:
    """Its size is that of `source`, a repository or a folder. `seed` fixes the new branches."""
    folder = located(source, _FILES)
    files_of(folder, _FILES)
    try:
        wan, vae = (
            json.loads((folder / part / "config.json").read_text()) for part in ("transformer", "vae")
        )
        preset = replace(
            WAN,
            architecture=_architecture(wan),
            codec=CodecShape(vae["base_dim"], tuple(vae["dim_mult"]), vae["num_res_blocks"]),
            conventions=replace(WAN.conventions, text_encoder=shown(source)),
        )
        moments = torch.tensor([vae["latents_mean"], vae["latents_std"]])
    except (KeyError, TypeError, ValueError) as error:
        raise HardmileError(f"{folder} has a config.json that is not Wan2.1's ({error!r})") from error
    model = untrained(preset, seed)
    for module, tensors, part, absent in (
        (model.network, _tensors(folder / "transformer"), "transformer", model.network.branch_parameters()),
        (model.codec.vae, without_time_layers(_tensors(folder / "vae")), "vae", set()),
    ):
        check_fit(module, tensors, folder / part, absent)
        module.load_state_dict(tensors, strict=False)
    model.codec.mean[:], model.codec.deviation[:] = moments[..., None, None, None]
    model.parts.to(device)
    return model


def _architecture(config: dict[str, Any]) -> Architecture:
    return Architecture(
        heads=config["num_attention_heads"],
        head_width=config["attention_head_dim"],
        layers=config["num_layers"],
        ffn_width=config["ffn_dim"],
        text_width=config["text_dim"],
        time_width=config["freq_dim"],
    )


def _tensors(folder: Path) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in sorted(folder.glob("*.safetensors")):
        try:
            tensors |= safetensors.torch.load_file(file)
        except safetensors.SafetensorError as error:
            raise HardmileError(f"{file} is cut short, or is not a safetensors file ({error})") from error
    return tensors
