"""Hashes of a planner's code and weights, so that a run is never resumed with another planner."""

import ast
import hashlib
import inspect
import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hardmile.engine.storage import HardmileError, exists, local_copy, shown

FOLDER_NAMES = ("weights", "checkpoint")
_STORES = tuple(f"{scheme}://" for scheme in ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "file"))
_DECLARED = ("frame", "sensors")


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def code_hashes(planner: type) -> dict[str, str]:
    """By module: those of the class and its bases, and what they import from the same project."""
    hashes: dict[str, str] = {}
    for base in planner.__mro__[:-1]:
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        if file is None or not Path(file).is_file():  # a notebook's class has only its compiled methods
            codes = [value.__code__ for value in vars(base).values() if inspect.isfunction(value)]
            constants = [
                (code.co_code, [c for c in code.co_consts if not inspect.iscode(c)]) for code in codes
            ]
            hashes[base.__qualname__] = hashlib.sha256(repr(constants).encode()).hexdigest()[:16]
        elif base.__module__ == "__main__":  # the script around it also holds settings that may change
            hashes[base.__qualname__] = _script_digest(Path(file), base.__qualname__.split(".")[0])
            for module, found in imported_files("__main__", Path(file)):
                _add_module(module, found, hashes)
        elif base is planner or not is_installed(Path(file)):
            _add_module(base.__module__, Path(file), hashes)
    return hashes


def _script_digest(file: Path, name: str) -> str:
    """Of the script's definition of that name, and of the definitions that it uses, directly or not."""
    script, definitions = ast.parse(file.read_bytes()), defaultdict[str, list[ast.stmt]](list)
    for node in ast.walk(script):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            definitions[node.name].append(node)
    for statement in script.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            for part in ast.walk(statement):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    definitions[part.id].append(statement)
    used, pending = [], [name]
    while pending:
        for definition in definitions.pop(pending.pop(), ()):
            used.append(ast.dump(definition))
            pending += [part.id for part in ast.walk(definition) if isinstance(part, ast.Name)]
    return hashlib.sha256("".join(sorted(used)).encode()).hexdigest()[:16]


def is_installed(file: Path) -> bool:
    return any(file.is_relative_to(sysconfig.get_path(place)) for place in ("stdlib", "purelib", "platlib"))


def _add_module(module: str, file: Path, hashes: dict[str, str]) -> None:
    if module not in hashes:
        hashes[module] = _digest(file)
        for imported, found in imported_files(module, file):
            _add_module(imported, found, hashes)


def imported_files(module: str, file: Path) -> Iterator[tuple[str, Path]]:
    if file.suffix != ".py" or module.startswith("hardmile."):
        return
    package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
    root = file.parents[len(package)]
    for node in ast.walk(ast.parse(file.read_bytes())):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            parent = parent + (node.module.split(".") if node.module else [])
            names = [[*parent, alias.name] for alias in node.names]
        for parts in (name[:depth] for name in names for depth in range(1, len(name) + 1)):
            if is_installed(file) and parts[:1] != package[:1]:
                continue
            for found in (
                root.joinpath(*parts, "__init__.py"),
                root.joinpath(*parts[:-1], f"{parts[-1]}.py"),
            ):
                if found.is_file():
                    yield ".".join(parts), found


def with_local_weights(args: Mapping[str, Any]) -> dict[str, Any]:
    """Weights in a store become paths to this machine's copies. Any other URI stays the planner's to read."""
    return {name: _copied(value) if name in FOLDER_NAMES else value for name, value in args.items()}


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_copied, value))
    if not (isinstance(value, str) and value.startswith(_STORES)):
        return value
    if not exists(value):
        raise HardmileError(f"the planner's weights {shown(value)} do not exist; give a file or a folder")
    return str(local_copy(value))


def weight_hashes(planner: type, args: Mapping[str, Any]) -> dict[str, str]:
    """Of each file that an argument, a default or a class attribute names; and of arguments' folders."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(planner).parameters.items()}
    attributes = {
        name: value for name, value in inspect.getmembers_static(planner) if not name.startswith("__")
    }
    named = {**attributes, **defaults, **with_local_weights(args)}
    digests = {name: list(_path_digests(value, name in FOLDER_NAMES)) for name, value in named.items()}
    return {name: "+".join(found) for name, found in digests.items() if found and name not in _DECLARED}


def _path_digests(value: Any, takes_folders: bool) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _path_digests(item, takes_folders)
    elif isinstance(value, str | os.PathLike) and str(value):
        path = os.path.expanduser(value)  # noqa: PTH111
        # Unlike Path's, these answer no for text that cannot be a path.
        if os.path.isfile(path):  # noqa: PTH113
            yield _digest(Path(path))
        elif takes_folders and os.path.isdir(path):  # noqa: PTH112
            files = sorted(file for file in Path(path).rglob("*") if file.is_file())
            yield hashlib.sha256("".join(map(_digest, files)).encode()).hexdigest()[:16]
