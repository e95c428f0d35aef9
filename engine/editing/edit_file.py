"""Edits that users write in YAML. docs/edits.md describes the format."""

import difflib
import math
import os
import re
from collections.abc import Collection, Iterable
from enum import Enum
from typing import TypeVar

import yaml

from hardmile.engine.scene.constraints import Lifecycle, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import POSE_STRIDE, STEP_S
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category
from hardmile.engine.storage import BadInput, Folder, is_uri, raise_if_fault
from hardmile.engine.storage.locations import joined, parent_of, read_whole, status_of

from .diagnosis import Failure
from .references import Reference, read_reference
from .surroundings import FIRST_FRAME_S, ROLES
from .templates import ConstraintTemplate, EditTemplate, Range, SpawnTemplate, TemplateEditor

Choice = TypeVar("Choice", bound=Enum)

_MOST_BYTES = 1_000_000
_LATEST_S = 30.0
_SPAWN_KEYS = ("category", "ahead_m", "left_m", "heading_deg", "speed_mps", "size_m", "image")
_CONSTRAINT_KEYS = ("agent", "lifecycle", "action", "speed", "other", "start_s", "end_s", "acceleration_mps2")


class _Mistake(Exception):
    def __init__(self, node: yaml.Node, cause: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {cause}")


def read_edit_file(path: str) -> TemplateEditor:
    file = _located(path)
    try:
        if status_of(file).size > _MOST_BYTES:
            raise BadInput(file, f"is over the limit of {_MOST_BYTES:,} bytes for an edit file")
        # Nodes keep every scalar as typed, so that an id such as 0123 or `no` stays text.
        root = yaml.compose(read_whole(file), yaml.BaseLoader)
        if root is None:
            raise BadInput(file, "is empty; it needs `edits:` and a list of edits")
        edits = _Fields(root, ["edits"]).items("edits")
        return TemplateEditor(tuple(_edit(node, parent_of(file)) for node in edits))
    except OSError as error:
        raise_if_fault(error)
        raise BadInput(file, error.strerror or str(error)) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(file, "is not valid YAML: " + " ".join(str(error).split())) from error
    except _Mistake as error:
        raise BadInput(file, str(error)) from error


def _located(name: str, folder: str = "") -> str:
    return str(Folder.at(name)) if is_uri(name) else joined(folder, os.path.expanduser(name))  # noqa: PTH111


def _edit(node: yaml.Node, folder: str) -> EditTemplate:
    fields = _Fields(node, ["name", "constraints", "swap", "failures", "scene", "ego", "time_s"])
    step = None
    if "time_s" in fields:
        time_s = _number(fields.node("time_s"), 0.0, math.inf)
        step = round(time_s / STEP_S)
        if step % POSE_STRIDE or time_s < -FIRST_FRAME_S:
            raise _Mistake(fields.node("time_s"), f"windows are at 1.5 s, 2.0 s and so on, not at {time_s}")
    failures = set(Failure) - ({Failure.NONE} if step is None else set())
    if "failures" in fields:
        failures = {_choice(item, Failure) for item in fields.items("failures")}
    swaps = [_swap(item) for item in fields.items("swap")] if "swap" in fields else []
    swapped = tuple(agent for agent, _ in swaps)
    if "ego" in swapped:
        raise _Mistake(fields.node("swap"), "the ego is not in its own pictures, so it has no look to swap")
    nodes = fields.items("constraints") if "constraints" in fields or not swapped else []
    motions = [_Fields(item, _CONSTRAINT_KEYS + _SPAWN_KEYS) for item in nodes]
    constraints = tuple(map(_constraint, motions))
    entering: list[str] = []
    for item, constraint in zip(nodes, constraints, strict=True):
        if constraint.spawn and constraint.agent in (*ROLES, *entering):
            raise _Mistake(item, f"an entering agent needs a new name, and {constraint.agent!r} is taken")
        entering += [constraint.agent] if constraint.spawn else []
    scene, ego = (fields.text(key) if key in fields else None for key in ("scene", "ego"))
    images = [(_agent(each.text("agent")), each.nodes.get("image")) for each in motions] + swaps
    references = _references(images, folder)
    kinds = tuple(sorted(failures))
    return EditTemplate(fields.text("name"), constraints, kinds, scene, ego, step, swapped, references)


def _swap(node: yaml.Node) -> tuple[str, yaml.Node | None]:
    """An agent, or one with its image."""
    if not isinstance(node, yaml.MappingNode):
        return _agent(_text(node)), None
    fields = _Fields(node, ["agent", "image"])
    return _agent(fields.text("agent")), fields.nodes.get("image")


def _references(
    images: Iterable[tuple[str, yaml.Node | None]], folder: str
) -> tuple[tuple[str, Reference], ...]:
    found: dict[str, Reference] = {}
    for agent, node in ((agent, node) for agent, node in images if node):
        if agent in found:
            raise _Mistake(node, f"{agent} has an image already, and takes only one")
        try:
            found[agent] = read_reference(_located(_text(node), folder))
        except BadInput as error:
            raise _Mistake(node, f"image {error}") from error
    return tuple(found.items())


def _constraint(fields: "_Fields") -> ConstraintTemplate:
    lifecycle = fields.choice("lifecycle", Lifecycle)
    action, speed = fields.choice("action", MetaAction), fields.choice("speed", SpeedIntent)
    if lifecycle is None and action is None and speed is None:
        raise _Mistake(fields.mapping, "a constraint needs `lifecycle`, `action` or `speed`")
    orders = speed in (SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE)
    rated = (speed is not None and not orders) or action is MetaAction.STATIONARY
    fields.only_if(orders, ["other"], "speed: yield_to or go_before")
    fields.only_if(rated, ["acceleration_mps2"], "speed: hard_brake or speed_up, or action: Stationary")
    fields.only_if(lifecycle is Lifecycle.ENTER, _SPAWN_KEYS, "lifecycle: ENTER")

    start_s = fields.range(
        "start_s", FIRST_FRAME_S, _LATEST_S, FIRST_FRAME_S if lifecycle is not None else -1.0
    )
    end_s = fields.range("end_s", FIRST_FRAME_S, _LATEST_S, 0.0) if "end_s" in fields else None
    if end_s and end_s[0] <= start_s[1]:
        raise _Mistake(fields.node("end_s"), "end_s must be later than start_s")
    return ConstraintTemplate(
        agent=_agent(fields.text("agent")),
        start_s=start_s,
        end_s=end_s,
        lifecycle=lifecycle,
        action=action,
        speed=speed,
        other=_agent(fields.text("other")) if orders else None,
        acceleration_mps2=fields.range("acceleration_mps2", 0.5, 8.0, 0.0)
        if "acceleration_mps2" in fields
        else None,
        spawn=_spawn(fields) if lifecycle is Lifecycle.ENTER else None,
    )


def _agent(name: str) -> str:
    return name.lower() if name.lower() in ROLES else name


def _spawn(fields: "_Fields") -> SpawnTemplate:
    category = fields.choice("category", Category) or Category.VEHICLE
    size_m = TYPICAL_SIZE_M[category]
    if "size_m" in fields:
        extents = [_number(item, 0.1, 30.0) for item in fields.items("size_m")]
        if len(extents) != 3:
            raise _Mistake(fields.node("size_m"), "size_m needs [length, width, height]")
        size_m = (extents[0], extents[1], extents[2])
    fields.node("ahead_m")
    return SpawnTemplate(
        category,
        ahead_m=fields.range("ahead_m", -200.0, 200.0, 0.0),
        left_m=fields.range("left_m", -200.0, 200.0, 0.0),
        heading_deg=fields.range("heading_deg", -360.0, 360.0, 0.0),
        speed_mps=fields.range("speed_mps", 0.0, 50.0, 0.0),
        size_m=size_m,
    )


class _Fields:
    """A YAML mapping with known keys."""

    def __init__(self, node: yaml.Node, known: Collection[str]) -> None:
        if not isinstance(node, yaml.MappingNode):
            raise _Mistake(node, f"expected `key: value` lines with the keys {', '.join(known)}")
        self.mapping = node
        self.nodes: dict[str, yaml.Node] = {}
        for key_node, value in node.value:
            key = _text(key_node).lower()
            if key not in known:
                raise _Mistake(key_node, f"unknown key {key!r}; {_suggestion(key, known)}")
            if key in self.nodes:
                raise _Mistake(key_node, f"{key} is given twice")
            self.nodes[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self.nodes

    def node(self, key: str) -> yaml.Node:
        if key not in self.nodes:
            raise _Mistake(self.mapping, f"`{key}` is missing")
        return self.nodes[key]

    def only_if(self, allowed: bool, keys: Iterable[str], condition: str) -> None:
        for key in keys:
            if key in self.nodes and not allowed:
                raise _Mistake(self.nodes[key], f"{key} goes only with {condition}")

    def text(self, key: str) -> str:
        return _text(self.node(key))

    def items(self, key: str) -> list[yaml.Node]:
        """A list, or one item written without its dash."""
        node = self.node(key)
        if not node.value:
            raise _Mistake(node, f"{key} is empty")
        return node.value if isinstance(node, yaml.SequenceNode) else [node]

    def choice(self, key: str, options: type[Choice]) -> Choice | None:
        return _choice(self.nodes[key], options) if key in self.nodes else None

    def range(self, key: str, least: float, most: float, default: float) -> Range:
        if key not in self.nodes:
            return default, default
        ends = [_number(item, least, most) for item in self.items(key)]
        if len(ends) > 2 or ends[0] > ends[-1]:
            raise _Mistake(
                self.nodes[key], f"{key} needs a number or [least, most], with a point for decimals"
            )
        return ends[0], ends[-1]


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _Mistake(node, "expected one word or number here")
    return node.value.strip()


def _number(node: yaml.Node, least: float, most: float) -> float:
    try:
        value = float(_text(node))
    except ValueError:
        raise _Mistake(node, f"{node.value!r} is not a number; write it as in -1.5, without a unit") from None
    if not (math.isfinite(value) and least <= value <= most):
        raise _Mistake(node, f"{node.value} is not between {least:g} and {most:g}")
    return value


def _choice(node: yaml.Node, options: type[Choice]) -> Choice:
    """LaneChangeLeft, lane_change_left and `lane change left` are one word."""
    for option in options:
        if re.sub(r"[-_ ]", "", _text(node)).upper() == option.name.replace("_", ""):
            return option
    names = [option.name.lower() for option in options]
    raise _Mistake(node, f"unknown value {node.value!r}; {_suggestion(node.value.lower(), names)}")


def _suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, n=1)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}"
