"""CompoSIA's released checkpoint, which has Wan's original key names, no PRoPE branch and one view."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from accelerate import init_empty_weights  # type: ignore[import-untyped]
from diffusers.loaders import single_file_utils
from torch import Tensor, nn

from hardmile.engine.storage import HardmileError, exists, is_uri, raise_if_fault, shown
from hardmile.engine.storage.locations import joined

from .codec import Codec, CodecShape
from .conventions import Conventions
from .model import WorldModel
from .network import Architecture, WorldTransformer
from .presets import WAN_REPOSITORY
from .pretrained import (
    check_fit,
    files_of,
    first_line,
    located,
    prompt_files,
    refuse_keys,
    sampled_digest,
    with_prompts,
    without_time_layers,
)
from .prompts import UMT5_FILES

REPOSITORY = "SUDOKISUI/CompoSIA"
FILES = ("composia-transformer.pt", "composia-vae.pkl")
ARCHITECTURE = Architecture(prope=False, multi_view=False, action_scales=(500, 60000), action_to_head=True)
CONVENTIONS = Conventions(
    prompt="Sharp, realistic footage from a car's dashboard camera, with detailed vehicles and surroundings.",
    negative_prompt="Blurred, overexposed, garish, still, distorted, a painting, subtitles, low quality.",
    text_encoder=WAN_REPOSITORY,
    layout="wireframe",
    front_only=True,
    textured_cue=True,
    cue_cell_px=16,
    guides_controls=False,
    blanks_hole=False,
    fresh_cue_noise=True,
    stock_schedule=True,
)

_WRAPPERS = ("state_dict", "module", "model")
_LAYOUT_KEYS = {"bbox.conv.": "layout_adapter.", "bbox.proj.": "layout_projection."}


def open_release(source: str, device: torch.device | str = "cpu") -> WorldModel:
    """On the device `meta` it checks the files, and reads none of their values."""
    folder = located(source, [f"*{name}" for name in FILES])
    files = [files_of(folder, [f"**/{name}"])[0] for name in FILES]
    transformer, vae = _read(files[0]), without_time_layers(_read(files[1]))
    with init_empty_weights(include_buffers=False):
        network = WorldTransformer(_architecture(transformer, files[0]))
        codec = Codec(CodecShape(_sizes(vae, "encoder.conv1.weight", files[1])[0]))
    _fill(network, transformer, _transformer_keys, files[0], device)
    _fill(codec.vae, vae, single_file_utils.convert_wan_vae_to_diffusers, files[1], device)

    home = shown(source) if is_uri(source) else str(folder)
    text_encoder = home if exists(joined(home, "text_encoder")) else WAN_REPOSITORY
    files_of(located(text_encoder, UMT5_FILES), UMT5_FILES)
    conventions = with_prompts(replace(CONVENTIONS, text_encoder=text_encoder), folder)
    digest = sampled_digest([*files, *prompt_files(folder)])
    return WorldModel(network.to(device), codec.to(device), conventions, digest=digest)


def _read(file: Path) -> dict[str, Tensor]:
    try:
        content = torch.load(file, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError as error:
        raise HardmileError(
            f"{file} holds more than tensors and plain values, so loading it could run code"
        ) from error
    except (OSError, RuntimeError, EOFError) as error:
        raise_if_fault(error)
        raise HardmileError(f"{file} is cut short, or is not a torch file ({first_line(error)})") from error
    if isinstance(content, Mapping):
        content = next((content[key] for key in _WRAPPERS if key in content), content)
    if not isinstance(content, Mapping) or not all(isinstance(each, Tensor) for each in content.values()):
        raise HardmileError(f"{file} holds no table of tensors, at its top or under {', '.join(_WRAPPERS)}")
    return dict(content)


def _sizes(tensors: Mapping[str, Tensor], key: str, file: Path) -> torch.Size:
    refuse_keys(file, {"missing": {key} - tensors.keys()})
    return tensors[key].shape


def _architecture(tensors: Mapping[str, Tensor], file: Path) -> Architecture:
    dim, text_width = _sizes(tensors, "text_embedding.0.weight", file)
    return replace(
        ARCHITECTURE,
        heads=max(dim // ARCHITECTURE.head_width, 1),
        layers=len({key.split(".")[1] for key in tensors if key.startswith("blocks.")}),
        ffn_width=_sizes(tensors, "blocks.0.ffn.0.weight", file)[0],
        text_width=text_width,
    )


def _transformer_keys(stored: dict[str, Any]) -> dict[str, Any]:
    renamed = single_file_utils.convert_wan_transformer_to_diffusers(stored)
    for theirs, ours in _LAYOUT_KEYS.items():
        renamed = {key.replace(theirs, ours): value for key, value in renamed.items()}
    return renamed


def _fill(
    module: nn.Module,
    stored: Mapping[str, Tensor],
    rename: Callable[[dict[str, Any]], dict[str, Any]],
    file: Path,
    device: torch.device | str,
) -> None:
    stored_as = rename({key: key for key in stored})
    refuse_keys(file, {"that take another's place": stored.keys() - set(stored_as.values())})
    tensors = {ours: stored[theirs] for ours, theirs in stored_as.items()}
    check_fit(module, tensors, file, stored_as=stored_as)
    module.load_state_dict(
        {key: each.to(device, torch.float32) for key, each in tensors.items()}, assign=True
    )
