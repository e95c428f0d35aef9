"""Which of the user's files a submitted job takes along, and its settings as the cluster must read them."""

import importlib.util
import inspect
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from hardmile.engine.editing.edit_file import read_edit_file
from hardmile.engine.storage import HardmileError, is_uri

from .config import flatten
from .models import TRAFFIC, built_in, planner_class
from .parcel import Parcel, files_in, fits
from .planner_identity import FOLDER_NAMES, imported_files, is_installed, weight_hashes
from .progress import say
from .settings import resolve
from .submitted import JOB_FILE
from .verbs import VERBS, config_class

_LOCATIONS = ("logs", "maps", "out", "run", "renderer.reconstructions", "renderer.assets")
_WEIGHTS = ("traffic.weights", "renderer.weights", "weights", "start", "features", "inception", "i3d")
_PUBLISHED = re.compile(r"((?:composia|cosmos|wan):)?(.*)", re.DOTALL)
_ARGUMENTS = "planner.args."
_ELSEWHERE = Path(".hardmile", "files")  # for what lies outside the working folder


def pack_job(verb: str, settings: Mapping[str, Any], include: Sequence[str] = ()) -> Parcel:
    """Raises HardmileError for what the cluster would refuse, or lose."""
    if verb not in VERBS:
        raise HardmileError(f"unknown job {verb!r}; use one of {', '.join(VERBS)}")
    config: Any = resolve(config_class(verb), settings)
    resolved, given, parcel = dict(flatten(asdict(config))), dict(flatten(settings)), Parcel()
    for key in _LOCATIONS:
        if (location := resolved.get(key)) and not is_uri(location) and not Path(location).is_absolute():
            raise HardmileError(
                f"{key}={location} would lie in the job's temporary folder on the cluster; give a URI such "
                "as s3://bucket/folder, or an absolute path that every machine of the cluster has"
            )
    if "traffic.name" in resolved:
        built_in("traffic model", resolved["traffic.name"], TRAFFIC)
    if "planner.name" in resolved:
        _add_planner(parcel, config.planner.name, config.planner.args)
    for key, value in given.items():
        if key.startswith(_ARGUMENTS):
            given[key] = _shipped(parcel, value, key.split(".")[2] in FOLDER_NAMES)
        elif key in _WEIGHTS and value:
            given[key] = _shipped_weights(parcel, key, resolved[key])
        elif key == "edits" and value and not is_uri(resolved[key]):
            given[key] = _shipped_edits(parcel, resolved[key])
        elif isinstance(value, type):
            given[key] = resolved["planner.name"]
    for text in include:
        if not (path := Path(text).expanduser()).exists():
            raise HardmileError(f"include={text}: there is no such file or folder")
        parcel.add(path, _place_under(Path.cwd(), path) or Path(path.resolve().name))
    parcel.files[Path(JOB_FILE)] = json.dumps({"verb": verb, "settings": given}, default=os.fspath).encode()
    return parcel


def _place_under(root: Path, path: Path) -> Path | None:
    whole = Path(os.path.abspath(path))  # noqa: PTH100  (`resolve` would follow a link out of the folder)
    return whole.relative_to(root) if whole.is_relative_to(root) else None


def _shipped(parcel: Parcel, value: Any, takes_folders: bool) -> Any:
    """The value, with each local file that it names at its place in the parcel."""
    if isinstance(value, Mapping):
        return {key: _shipped(parcel, item, takes_folders) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_shipped(parcel, item, takes_folders) for item in value]
    if not isinstance(value, str | os.PathLike) or not str(value):
        return value
    path = Path(os.path.expanduser(value))  # noqa: PTH111
    # Unlike Path's, these answer no for text that cannot be a path.
    if not (os.path.isfile(path) or (takes_folders and os.path.isdir(path))):  # noqa: PTH112, PTH113
        return value
    if Path(value).is_absolute() and not fits(path):
        say(f"{value} is too big to take along, so every machine of the cluster must have it.")
        return value
    place = _place_under(Path.cwd(), path) or _ELSEWHERE.joinpath(*path.resolve().parts[1:])
    parcel.add(path, place)
    return value if Path(value) == place else str(place)


def _shipped_weights(parcel: Parcel, key: str, value: str) -> str:
    from hardmile.engine.learning import WEIGHTS_FILE

    kind, source = _PUBLISHED.findall(value)[0]
    path = Path(source).expanduser()
    if key == "traffic.weights" and not (is_uri(source) or path.is_absolute() or path.exists()):
        raise HardmileError(f"{key}={value} does not exist; give a weights file, or a training run's folder")
    if source and (path / WEIGHTS_FILE).is_file():  # a training run also holds checkpoints
        source = str(Path(source, WEIGHTS_FILE))
    return kind + _shipped(parcel, source, takes_folders=True)


def _shipped_edits(parcel: Parcel, edits: str) -> str:
    """A copy of the file that has its images beside it. A run knows both by their meaning."""
    file, folder = Path(edits).expanduser(), _ELSEWHERE.with_name("edits")
    if Path(edits).is_absolute() and not file.exists():
        return edits
    read_edit_file(edits)
    root: Any = yaml.compose(file.read_bytes(), yaml.BaseLoader)
    local = dict.fromkeys(node for node in _images(root) if not is_uri(node.value))  # an alias repeats one
    for index, image in enumerate(local):
        source = file.parent / Path(image.value).expanduser()
        image.value = f"{index}{source.suffix}"
        parcel.add(source, folder / image.value)
    parcel.files[folder / "edits.yaml"] = yaml.serialize(root, Dumper=yaml.BaseDumper, encoding="utf-8")
    return str(folder / "edits.yaml")


def _images(node: yaml.Node) -> Iterator[yaml.Node]:
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _images(item)
    elif isinstance(node, yaml.MappingNode):
        for key, item in node.value:
            yield from [item] if key.value == "image" else _images(item)


def _add_planner(parcel: Parcel, name: str, args: Mapping[str, Any]) -> None:
    module = name.partition(":")[0]
    if module == "__main__":
        raise HardmileError(f"planner {name} is in the running script; move it to a module of its own")
    planner = None
    try:
        planner = planner_class(name)
    except HardmileError as error:
        if not isinstance(error.__cause__, ModuleNotFoundError):
            raise
        say(f"{error.__cause__.name} is not installed here, so the planner is checked only on the cluster.")
    if ":" not in name:
        return
    root = _add_code(parcel, module)
    if planner is not None:
        defaults = {
            key: parameter.default for key, parameter in inspect.signature(planner).parameters.items()
        }
        for key in weight_hashes(planner, dict.fromkeys(args)):
            _add_default(parcel, defaults.get(key, getattr(planner, key, None)), root, key in FOLDER_NAMES)


def _add_default(parcel: Parcel, value: Any, root: Path | None, takes_folders: bool) -> None:
    """The code still names these, so they keep their places beside the module or in the working folder."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            _add_default(parcel, item, root, takes_folders)
    elif isinstance(value, str | os.PathLike) and str(value):
        path = Path(value)
        base = root if path.is_absolute() else Path.cwd()
        if base and (place := _place_under(base, path)) and (takes_folders or os.path.isfile(path)):  # noqa: PTH113
            parcel.add(path, place)


def _add_code(parcel: Parcel, module: str) -> Path | None:
    """The module, what it imports from its project, and the other modules of those packages.

    Returns the project's folder. An installed planner has none: the cluster must have it too.
    """
    parts = module.split(".")
    spec = importlib.util.find_spec(parts[0])
    if spec is None or parts[0] == "hardmile":
        return None
    top = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
    if is_installed(top):
        say(f"{parts[0]} is an installed package, so the cluster must have it too, or get it by pip=.")
        return None
    root, found = top.parent, set()
    pending = [
        (".".join(parts[:depth]), file)
        for depth in range(1, len(parts) + 1)
        for file in (
            root.joinpath(*parts[:depth], "__init__.py"),
            root.joinpath(*parts[:depth]).with_suffix(".py"),
        )
        if file.is_file()
    ]
    while pending:
        name, file = pending.pop()
        if file not in found:
            found.add(file)
            pending += imported_files(name, file)
    # A registry imports by name, which no reading of the source finds.
    packages = [file.parent for file in found if file.name == "__init__.py" and file.parents[1] == root]
    found.update(file for package in packages for file in files_in(package) if file.suffix == ".py")
    for file in found:
        parcel.add(file, file.relative_to(root))
    return root
