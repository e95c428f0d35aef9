"""Other people's weights: finding their files, telling them apart, and loading them strictly."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor, nn

from hardmile.engine.storage import HardmileError, exists, is_uri, local_copy, raise_if_fault, shown

from .conventions import Conventions

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_SAMPLES, _SAMPLE_BYTES = 64, 2**16
_NAMED = 4
_PROMPTS = ("prompt.txt", "negative_prompt.txt")


def located(source: str, patterns: Sequence[str]) -> Path:
    """A local folder, or the cached copy of those files of a store's folder or a Hugging Face repository."""
    if is_uri(source) and not exists(source):
        raise HardmileError(f"{shown(source)} does not exist; give the folder of the weights")
    folder = local_copy(source, [*patterns, *_PROMPTS])
    if folder.is_dir():
        return folder.resolve()
    if not _REPOSITORY.fullmatch(source) or folder.exists():
        raise HardmileError(
            f"{shown(source)} is not a folder; give one, or a Hugging Face repository as owner/name"
        )
    import huggingface_hub

    try:
        return Path(huggingface_hub.snapshot_download(source, allow_patterns=list(patterns)))
    except Exception as error:  # the client's own, and those of its HTTP library
        raise_if_fault(error)
        raise HardmileError(
            f"{source} is not a folder, and cannot be downloaded from Hugging Face ({first_line(error)})"
        ) from error


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def files_of(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Each pattern must match."""
    files = []
    for pattern in patterns:
        if not (found := sorted(file for file in folder.glob(pattern) if file.is_file())):
            raise HardmileError(f"{folder} has no {pattern}; docs/world-weights.md lists the files needed")
        files += found
    return files


def sampled_digest(files: Iterable[Path]) -> str:
    """Of each file's name, size and 4 MB spread over it, as the whole can be tens of GB."""
    digest = hashlib.sha256()
    for file in files:
        size = file.stat().st_size
        digest.update(f"{file.name} {size}".encode())
        with file.open("rb") as stream:
            for start in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
                stream.seek(start)
                digest.update(stream.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def prompt_files(folder: Path) -> list[Path]:
    """The user's own default prompts, kept beside the weights."""
    return [file for name in _PROMPTS if (file := folder / name).is_file()]


def with_prompts(conventions: Conventions, folder: Path) -> Conventions:
    for file in prompt_files(folder):
        try:
            text = file.read_text("utf-8").strip()
        except UnicodeError as error:
            raise HardmileError(f"{file} is not UTF-8 text") from error
        conventions = replace(conventions, **{file.stem: text})  # type: ignore[arg-type]
    return conventions


def check_fit(
    module: nn.Module,
    tensors: Mapping[str, Tensor],
    file: Path,
    absent: Collection[str] = (),
    stored_as: Mapping[str, str] | None = None,
) -> None:
    """Every tensor has its place, and only `absent` places stay empty. `stored_as` gives the file's keys."""
    places, names = module.state_dict(), stored_as or {}
    refuse_keys(
        file,
        {
            "that the model has no place for": [names.get(key, key) for key in tensors if key not in places],
            "missing": [key for key in places if key not in tensors and key not in absent],
            "of the wrong shape": [
                f"{names.get(key, key)} is {list(tensor.shape)}, not {list(places[key].shape)}"
                for key, tensor in tensors.items()
                if key in places and tensor.shape != places[key].shape
            ],
        },
    )


def refuse_keys(file: object, by_fault: Mapping[str, Collection[str]]) -> None:
    faults = [
        f"{len(keys)} {fault} ({', '.join(sorted(keys)[:_NAMED])}{', ...' * (len(keys) > _NAMED)})"
        for fault, keys in by_fault.items()
        if keys
    ]
    if faults:
        raise HardmileError(f"{file} does not fit the model. Of its tensors: {'; '.join(faults)}")


def without_time_layers(vae: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those that shorten and lengthen a video, which a temporal stride of 1 leaves unused."""
    return {key: tensor for key, tensor in vae.items() if ".time_conv." not in key}
