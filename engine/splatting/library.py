"""The assets that agents are drawn with: their own where the log has one, and otherwise a borrowed one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from hardmile.engine.scene.conventions import keyed_rng

from .frames import mapped, shift_maps
from .graph import BEARINGS_RAD, SceneGraph
from .nodes import SHADOW_ROWS, Node, new_shadow
from .raster.layout import COLUMNS, LOGIT
from .shapes import figure_rows, fitted, stretched
from .vehicles import alike

_LABEL_MARGIN_M = 0.05
_LEAST_ROWS = 12
_LEAST_WHOLENESS = 0.2  # of an asset that stands in for another
_NEARLY_BEST = 0.75
_SIZE_FACTORS = (1.2, 1.5, 2.0)
_IN_PLACE_M = 1.0
_PLAUSIBLE_M = 0.4  # between a box's bottom and the ground
_STRIDE_M = 0.7


@dataclass(frozen=True, eq=False)
class Asset:
    name: str
    category: int
    wholeness: np.ndarray  # from each bearing
    node: Node
    plain_shadow: torch.Tensor  # for other places, since a learned one holds the shade of trees too
    places: np.ndarray  # (n, 2) where the log has it, in its graph's frame; none if it is borrowed
    clearances_m: np.ndarray  # (n,) of its box's centre over the ground there
    clearance_m: float  # anywhere else
    bends: torch.Tensor | None = None  # (n, 3, 16)

    def at(self, pose: np.ndarray) -> tuple[Node, float]:
        """Its body at x, y and heading, and the height of its centre over the ground."""
        apart_m = np.append(np.linalg.norm(self.places - pose[:2], axis=1), np.inf)
        nearest = int(apart_m.argmin())
        share = float(np.clip(2 - apart_m[nearest] / _IN_PLACE_M, 0, 1))
        clearance_m = share * np.append(self.clearances_m, 0)[nearest] + (1 - share) * self.clearance_m
        node = self.node if share else replace(self.node, shadow=self.plain_shadow)
        if self.bends is None:
            return node, clearance_m
        # Away from the log it goes through its logged postures, one a stride.
        strides = int((pose[0] * math.cos(pose[2]) + pose[1] * math.sin(pose[2])) // _STRIDE_M)
        return replace(node, bend=self.bends[nearest if share else strides % len(self.bends)]), clearance_m

    def sized(self, size_m: np.ndarray) -> "Asset":
        """Stretched to that box, and wholly inside it."""
        node, factors = self.node, size_m / self.node.size_m
        rows = fitted(stretched(node.rows, factors), size_m, _LABEL_MARGIN_M)
        node = Node(size_m, rows, stretched(node.shadow, factors), node.sheen)
        lifts = {"clearances_m": self.clearances_m * factors[2], "clearance_m": self.clearance_m * factors[2]}
        return replace(self, node=node, plain_shadow=stretched(self.plain_shadow, factors), **lifts)


def assets_of(graph: SceneGraph) -> list[Asset]:
    tables, actors, assets = graph.tables, graph.actors, []
    fits, shadows = shift_maps(tables["fits"]), tables["shadows"].view(len(actors), SHADOW_ROWS, COLUMNS)
    bends = tables["bends"].view(len(actors), len(graph.steps), 3, COLUMNS)
    for actor, size_m in enumerate(actors.sizes_m):
        keyframes = np.flatnonzero(actors.valid[actor, graph.steps])
        rows = mapped(tables["actors"][graph.rows_of(actor)], fits[actor])
        if (rows[:, LOGIT] > 0).sum() < _LEAST_ROWS or not len(keyframes):
            continue
        states = actors.states[actor, graph.steps[keyframes]]
        clearances_m = states[:, 2] - graph.ground.height_m(states)
        usual_m, standing_m = float(np.median(clearances_m)), size_m[2] / 2
        grounded = abs(usual_m - standing_m) < _PLAUSIBLE_M
        clearance_m = usual_m if grounded else standing_m
        sheen = tables["sheen"][graph.rows_of(actor)] if graph.shiny else None
        assets.append(
            Asset(
                actors.ids[actor],
                int(actors.categories[actor]),
                graph.wholeness[actor],
                Node(size_m, rows, shadows[actor], sheen),
                new_shadow(size_m, clearance_m).to(rows),
                states[:, :2],
                clearances_m,
                clearance_m,
                bends[actor, keyframes] if actors.deformable[actor] else None,
            )
        )
    return assets


def lendable(assets: Sequence[Asset]) -> list[Asset]:
    """Those that look well enough, from somewhere, to stand in for others."""
    whole = (asset for asset in assets if asset.wholeness.max() >= _LEAST_WHOLENESS)
    return [replace(asset, places=asset.places[:0], clearances_m=asset.clearances_m[:0]) for asset in whole]


class Library:
    def __init__(self, own: Sequence[Asset], others: Sequence[Asset], device: torch.device) -> None:
        self._own, self._device = {asset.name: asset for asset in own}, device
        self._lent = lendable([*own, *others])
        self._borrowed: dict[tuple[str, int], Asset | None] = {}
        self._sized: dict[tuple[object, ...], Asset] = {}

    def asset_for(self, name: str, category: int, size_m: np.ndarray, bearing_rad: float) -> Asset:
        """`name` is an agent's id. Other text picks, once, an asset of that size that is good from there."""
        found = self._own.get(name)
        if found is None or found.category != category:
            if (name, category) not in self._borrowed:
                self._borrowed[name, category] = self._borrow(name, category, size_m, bearing_rad)
            found = self._borrowed[name, category]
        key = (id(found) if found else name, category, *size_m.round(2))
        if key not in self._sized:
            self._sized[key] = (found or self._figure(name, category, size_m)).sized(size_m.round(2))
        return self._sized[key]

    def _borrow(self, name: str, category: int, size_m: np.ndarray, bearing_rad: float) -> Asset | None:
        # A name may say, after a line break, whose look it must not have.
        offered = [a for a in self._lent if a.category == category and a.name not in name.split("\n")]
        sizes_m = np.array([asset.node.size_m for asset in offered]).reshape(-1, 3)
        from_there = np.array([np.interp(abs(bearing_rad), BEARINGS_RAD, a.wholeness) for a in offered])
        worth = from_there + np.array([asset.wholeness.mean() for asset in offered]) / 2
        for factor in _SIZE_FACTORS:
            if fitting := [k for k in alike(sizes_m, size_m, factor) if worth[k] >= _LEAST_WHOLENESS]:
                good = [k for k in fitting if worth[k] >= _NEARLY_BEST * worth[fitting].max()]
                return offered[keyed_rng("asset", name).choice(good)]
        return None

    def _figure(self, name: str, category: int, size_m: np.ndarray) -> Asset:
        parts = figure_rows(category, size_m, name), new_shadow(size_m, size_m[2] / 2)
        node = Node(size_m, *(rows.to(self._device) for rows in parts))
        whole, nowhere = np.ones(len(BEARINGS_RAD)), np.empty((0, 2))
        return Asset(name, category, whole, node, node.shadow, nowhere, np.empty(0), size_m[2] / 2)
