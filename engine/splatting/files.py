"""A reconstruction on disk: a folder for each scene, with one safetensors file."""

import hashlib
import re
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch

from hardmile.engine.learning import load_weights, save_weights
from hardmile.engine.scene.sensors import Camera
from hardmile.engine.storage import Folder

from .actors import Actors
from .graph import SceneGraph
from .ground import Ground

FILE = "splats.safetensors"
_KIND, _VERSION = "reconstruction", 1
_ARRAYS = ("origin", "steps", "path", "starts", "wholeness")
_CPU = torch.device("cpu")


@dataclass(frozen=True, eq=False)
class Reconstruction:
    graph: SceneGraph
    notes: dict[str, Any]  # scene, drive, fingerprint, settings, seconds, and the quality on each part
    digest: str


def folder_name(scene_id: str) -> str:
    """An id comes from a log, and must not choose a path."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", scene_id)[:80]
    return plain if plain == scene_id else f"{plain}-{hashlib.sha256(scene_id.encode()).hexdigest()[:8]}"


def graph_state(graph: SceneGraph) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    arrays = {name: getattr(graph, name) for name in _ARRAYS}
    arrays |= {f"ground.{name}": value for name, value in vars(graph.ground).items()}
    arrays |= {f"actors.{name}": value for name, value in vars(graph.actors).items() if name != "ids"}
    arrays["cameras.intrinsics"] = np.array([camera.intrinsics for camera in graph.cameras])
    arrays["cameras.ego_from_camera"] = np.array([camera.ego_from_camera for camera in graph.cameras])
    tensors = {name: torch.tensor(array) for name, array in arrays.items()}
    tensors |= {f"tables.{name}": table for name, table in graph.tables.items()}
    tensors |= {f"bodies.{number}": body for number, body in enumerate(graph.bodies)}
    names = [camera.name for camera in graph.cameras]
    return tensors, {"cameras": names, "actors": list(graph.actors.ids), "shiny": graph.shiny}


def graph_from(tensors: dict[str, torch.Tensor], notes: dict[str, Any], device: torch.device) -> SceneGraph:
    def arrays(prefix: str, of: type) -> dict[str, Any]:
        return {f.name: tensors[key].numpy() for f in fields(of) if (key := prefix + f.name) in tensors}

    bodies = [tensors[f"bodies.{number}"].to(device) for number in range(len(notes["cameras"]))]
    mounts = arrays("cameras.", Camera)
    cameras = tuple(
        Camera(name, body.shape[2], body.shape[1], **{key: values[number] for key, values in mounts.items()})
        for number, (name, body) in enumerate(zip(notes["cameras"], bodies, strict=True))
    )
    tables = {name.removeprefix("tables."): t for name, t in tensors.items() if name.startswith("tables.")}
    return SceneGraph(
        **arrays("", SceneGraph),
        cameras=cameras,
        bodies=bodies,
        ground=Ground(**arrays("ground.", Ground)),
        actors=Actors(tuple(notes["actors"]), **arrays("actors.", Actors)),
        tables={name: table.to(device, copy=True) for name, table in tables.items()},
        shiny=notes["shiny"],
    )


def save_graph(folder: Folder, name: str, graph: SceneGraph, notes: dict[str, Any]) -> None:
    tensors, own = graph_state(graph)
    save_weights(folder, name, tensors, _KIND, _VERSION, notes | own)


def load_reconstruction(folder: Folder | str, device: torch.device = _CPU) -> Reconstruction:
    """`folder` is one scene's."""
    stored = load_weights(Folder.at(folder) / FILE, _KIND, _VERSION)
    return Reconstruction(graph_from(stored.tensors, stored.notes, device), stored.notes, stored.digest)
