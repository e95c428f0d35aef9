"""The assets that agents are drawn with: their own where the log has one, and otherwise a borrowed one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from hardmile.engine.scene.conventions import keyed_rng

from .frames import mapped, shift_maps
from .graph import SceneGraph
from .nodes import SHADOW_ROWS, Node, new_shadow
from .raster.layout import COLUMNS, LOGIT
from .shapes import figure_rows, fitted, stretched
from .vehicles import alike

_LABEL_MARGIN_M = 0.05
_LEAST_ROWS = 12
_LEAST_WHOLENESS = 0.3  # of an asset that stands in for another
_CHOICES = 8
_SIZE_FACTORS = (1.2, 1.5, 2.0)
_IN_PLACE_M = 1.0
_PLAUSIBLE_M = 0.4  # between a box's bottom and the ground
_STRIDE_M = 0.7


@dataclass(frozen=True, eq=False)
class Asset:
    name: str
    category: int
    wholeness: float
    node: Node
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
        if self.bends is None:
            return self.node, clearance_m
        # Away from the log it goes through its logged postures, one a stride.
        strides = int((pose[0] * math.cos(pose[2]) + pose[1] * math.sin(pose[2])) // _STRIDE_M)
        return replace(
            self.node, bend=self.bends[nearest if share else strides % len(self.bends)]
        ), clearance_m

    def sized(self, size_m: np.ndarray) -> "Asset":
        """Stretched to that box, and wholly inside it."""
        node, factors = self.node, size_m / self.node.size_m
        rows = fitted(stretched(node.rows, factors), size_m, _LABEL_MARGIN_M)
        node = Node(size_m, rows, stretched(node.shadow, factors), node.sheen)
        lifts = {"clearances_m": self.clearances_m * factors[2], "clearance_m": self.clearance_m * factors[2]}
        return replace(self, node=node, **lifts)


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
        sheen = tables["sheen"][graph.rows_of(actor)] if graph.shiny else None
        node = Node(
            size_m, rows, shadows[actor] if grounded else new_shadow(size_m, standing_m).to(rows), sheen
        )
        assets.append(
            Asset(
                actors.ids[actor],
                int(actors.categories[actor]),
                float(graph.wholeness[actor]),
                node,
                states[:, :2],
                clearances_m,
                usual_m if grounded else standing_m,
                bends[actor, keyframes] if actors.deformable[actor] else None,
            )
        )
    return assets


def lendable(assets: Sequence[Asset]) -> list[Asset]:
    """Those whole enough to stand in for others, the best first."""
    whole = sorted((a for a in assets if a.wholeness >= _LEAST_WHOLENESS), key=lambda asset: -asset.wholeness)
    return [replace(asset, places=asset.places[:0], clearances_m=asset.clearances_m[:0]) for asset in whole]


class Library:
    def __init__(self, own: Sequence[Asset], others: Sequence[Asset], device: torch.device) -> None:
        self._own, self._device = {asset.name: asset for asset in own}, device
        self._lent = lendable([*own, *others])
        self._sized: dict[tuple[object, ...], Asset] = {}

    def asset_for(self, name: str, category: int, size_m: np.ndarray) -> Asset:
        """`name` is an agent's id. Any other text picks one of the best assets of about that size."""
        found = self._own.get(name)
        if found is None or found.category != category:
            found = self._borrow(name, category, size_m)
        key = (id(found) if found else name, category, *size_m.round(2))
        if key not in self._sized:
            self._sized[key] = (found or self._figure(name, category, size_m)).sized(size_m.round(2))
        return self._sized[key]

    def _borrow(self, name: str, category: int, size_m: np.ndarray) -> Asset | None:
        # A name may say, after a line break, whose look it must not have.
        offered = [a for a in self._lent if a.category == category and a.name not in name.split("\n")]
        sizes_m = np.array([asset.node.size_m for asset in offered]).reshape(-1, 3)
        for factor in _SIZE_FACTORS:
            if fitting := alike(sizes_m, size_m, factor)[:_CHOICES]:
                return offered[keyed_rng("asset", name).choice(fitting)]
        return None

    def _figure(self, name: str, category: int, size_m: np.ndarray) -> Asset:
        parts = figure_rows(category, size_m, name), new_shadow(size_m, size_m[2] / 2)
        node = Node(size_m, *(rows.to(self._device) for rows in parts))
        return Asset(name, category, 1.0, node, np.empty((0, 2)), np.empty(0), size_m[2] / 2)
