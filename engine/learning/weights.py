"""Weights files: safetensors, with a header that says whose they are."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from pyarrow import fs

from hardmile.engine.storage import Folder, HardmileError, Location, raise_if_fault

WEIGHTS_FILE = "weights.safetensors"  # its name in a training run's folder
_KEY = "hardmile"  # only one, because safetensors writes several in random order


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, torch.Tensor]
    notes: dict[str, Any]
    digest: str  # the start of the file's SHA-256
    version: int


def save_weights(
    folder: Folder,
    name: str,
    tensors: Mapping[str, torch.Tensor],
    kind: str,
    version: int,
    notes: Mapping[str, Any],
) -> None:
    """The same arguments give the same bytes. `notes` must be JSON."""
    _require_finite(tensors, folder / name)
    header = json.dumps({"kind": kind, "version": version, "notes": dict(notes)}, sort_keys=True)
    # Copies, since safetensors refuses tied weights.
    copies = {key: tensor.detach().to("cpu", copy=True).contiguous() for key, tensor in tensors.items()}
    with folder.publish(name) as stream:
        stream.write(safetensors.torch.save(copies, {_KEY: header}))


def load_weights(location: Location, kind: str, version: int) -> Weights:
    """`location` is the file, or a training run's folder. `version` is the newest that the caller reads."""
    file, data = _read(location)
    try:
        tensors = safetensors.torch.load(data)
    except safetensors.SafetensorError as error:
        raise HardmileError(f"{file} is cut short, or is not a safetensors file ({error})") from error
    try:
        # The library gives metadata only for a local path.
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]
        header = json.loads(metadata[_KEY])
        found_kind, found_version, notes = header["kind"], int(header["version"]), dict(header["notes"])
    except (KeyError, TypeError, ValueError) as error:
        raise HardmileError(
            f"{file} is not Hardmile's; give a file made by `hardmile train` or `reconstruct`"
        ) from error
    if found_kind != kind:
        raise HardmileError(f"{file} holds {found_kind} weights, and {kind} weights are needed")
    if found_version > version:
        raise HardmileError(
            f"{file} has format version {found_version}, and this Hardmile reads up to {version}; upgrade it"
        )
    _require_finite(tensors, file)
    return Weights(tensors, notes, _digest(data), found_version)


def weights_digest(location: Location) -> str:
    return _digest(_read(location)[1])


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _read(location: Location) -> tuple[Folder, bytes]:
    file = Folder.at(location)
    try:
        found = file.info().type
        if found == fs.FileType.NotFound:
            raise HardmileError(f"{file} does not exist; give a weights file, or a training run's folder")
        if found == fs.FileType.Directory:
            if not file.has(WEIGHTS_FILE):
                raise HardmileError(f"{file} has no {WEIGHTS_FILE}: {_why_none(file)}")
            file /= WEIGHTS_FILE
        return file, file.read()
    except OSError as error:
        raise_if_fault(error)
        raise HardmileError(f"{file} cannot be read ({error})") from error


def _why_none(folder: Folder) -> str:
    run = folder.read_json("run.json") if folder.has("run.json") else None
    if isinstance(run, dict) and run.get("job") == "train":
        return "its training is unfinished; the command that started it resumes it"
    return "it is not a training run's folder"


def _require_finite(tensors: Mapping[str, torch.Tensor], file: Folder) -> None:
    for key, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise HardmileError(f"{file}: tensor {key} has values that are not finite; train it again")
