"""Fits a scene graph to its pictures: the whole scene first, then the vehicles in three stages."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from hardmile.engine.scene.conventions import keyed_rng

from . import road
from .appearance import roughness
from .capture import Capture
from .density import Usage, hold_in_boxes, regrow, stray
from .depths import Depths
from .frames import MOVE, STRETCH, TURN
from .graph import SceneGraph
from .losses import SSIM_STRIDE, depth_loss, photometric
from .raster import Tally
from .raster.layout import COLOUR, COLUMNS, LOG_SCALE, LOGIT, MEAN, QUATERNION
from .raster.threads import each
from .settings import Settings
from .survey import GAUSSIANS, shares_of
from .tables import Loan, Rule, columns

def X(name, default):
    return float(os.environ.get("X_" + name, default))

BATCH = 2  # pictures a step: drawn side by side, then learned from one after the other
_DEPTH_WEIGHT = X("depth", 1.0)
_GRID_SMOOTHNESS = X("tv", 2e3)
_GROWS_UNTIL = X("grow", 0.6)  # of the whole scene's passes
_GAUSSIANS_A_PIXEL = {"background": X("bg", 0.02), "actors": X("ac", 0.005)}  # at most, of all the pictures

_FREE = Rule(
    columns(0.0, (LOG_SCALE, X("scale", 0.01)), (QUATERNION, X("quat", 0.004)), (LOGIT, X("op", 0.04)), (COLOUR, X("col", 0.004))),
    per_stride=columns(0.0, (MEAN, X("mean", 0.15))),
    low=columns(-1e9, (LOG_SCALE, math.log(X("minscale", 0.002))), (LOGIT, -8.0), (COLOUR, 0.0)),
    high=columns(1e9, (LOG_SCALE, math.log(8.0)), (LOGIT, 7.0), (COLOUR, 1.5)),
)
_WHOLE_SCENE = {
    "background": _FREE,
    "actors": _FREE,
    "road": replace(
        _FREE,
        rates=columns(0.0, (slice(3, 5), X("rscale", 0.002)), (LOGIT, 0.02), (COLOUR, X("rcol", 0.003))),
        per_stride=columns(0.0, (2, X("rz", 0.005))),
    ),
    "shadows": Rule(columns(0.0, (LOGIT, 0.03)), low=columns(-1e9, (LOGIT, -5.0))),
    "sky": Rule(columns(X("sky", 0.01)), low=columns(0.0), high=columns(1.5)),
    "egos": Rule(columns(0.0, (TURN, X("ego", 1) * 5e-5), (MOVE, X("ego", 1) * 5e-4))),
    "mounts": Rule(columns(0.0, (TURN, X("mount", 1) * 2e-5), (MOVE, X("mount", 1) * 1e-4))),
    "motions": Rule(columns(0.0, (TURN, 1e-3), (MOVE, 5e-3)), decay=columns(0.5)),
    "bends": Rule(columns(4e-3), decay=columns(2.0)),
    "exposures": Rule(columns(X("exp", 3e-3))),
    "grids": Rule(columns(X("grid", 1e-3))),
}


class SplatRecipe:
    """A `Recipe`. A pass shows each picture once."""

    def __init__(self, graph: SceneGraph, capture: Capture, depths: Sequence[Depths], settings: Settings) -> None:
        self.graph, self.shots, self.depths, self.settings = graph, capture.shots, depths, settings
        self.images = [shot.image.to(graph.device) for shot in self.shots]
        self.steps_a_pass = math.ceil(len(self.shots) / BATCH)
        self.steps = settings.passes * self.steps_a_pass
        self.scene_passes = settings.passes
        self.moments = {name: table.new_zeros(len(table), 2, COLUMNS) for name, table in graph.tables.items()}
        self.usage = {name: Usage.none(graph.tables[name]) for name in GAUSSIANS}
        self.seeded = {name: len(graph.tables[name]) for name in _GAUSSIANS_A_PIXEL}

    def step(self, step: int) -> dict[str, float]:
        number, place = divmod(step, self.steps_a_pass)
        order = keyed_rng("pictures", self.settings.seed, number).permutation(len(self.shots))
        rules = self._rules(number)
        seen = each(lambda index: self._look(index, number, rules), order[BATCH * place :][:BATCH].tolist(), self.graph.device)
        for loan, tally, _ in seen:
            loan.repay(self.moments, rules)
            for name, share in shares_of(loan, tally).items():
                self.usage[name].add(share.indices, share.weight, share.pull)
        if place == self.steps_a_pass - 1:
            self._tend(number)
        return {"loss": float(sum(loss for *_, loss in seen)) / len(seen)}

    def _rules(self, number: int) -> dict[str, torch.Tensor]:
        progress = number / self.scene_passes
        pace, stride_pace = min(1.0, X("endpace", 0.2) ** ((progress - 0.6) / 0.4)), X("endmean", 0.03) ** progress
        unused = () if self.settings.appearance else ("exposures", "grids")
        rules = {name: rule for name, rule in _WHOLE_SCENE.items() if name not in unused}
        return {name: rule.packed(pace, stride_pace, self.graph.device) for name, rule in rules.items()}

    def _look(self, index: int, number: int, rules: dict[str, torch.Tensor]) -> tuple[Loan, Tally, torch.Tensor]:
        shot, graph, loan, tally = self.shots[index], self.graph, Loan(self.graph.tables, rules), Tally()
        drawing, target = graph.draw(loan, shot, tally), self.images[index] / 255
        colours = torch.where(graph.bodies[shot.camera][3] > 0, target, drawing.colours)
        lattice = divmod((number * 7 + index) % SSIM_STRIDE**2, SSIM_STRIDE)
        error = photometric(colours, target, lattice)
        loss = error * target[0].numel() + _DEPTH_WEIGHT * depth_loss(drawing.picture, self.depths[index])
        (loss + _GRID_SMOOTHNESS * roughness(loan.taken["grids"][1])).backward()
        return loan, tally, error.detach()

    def _tend(self, number: int) -> None:
        """Between passes."""
        graph, tables = self.graph, self.graph.tables
        graph.ground = road.smooth(tables["road"], self.usage["road"].weight, graph.ground)
        growth = (number + 1) / (_GROWS_UNTIL * self.scene_passes)
        pixels = sum(image[0].numel() for image in self.images)
        for name, share in _GAUSSIANS_A_PIXEL.items():
            most = round(np.interp(growth, (0, 0.8), (self.seeded[name], share * pixels))) * (growth <= 1)
            if growth < 1 and X("fade", 0):
                tables[name][:, LOGIT] -= X("fade", 0)
            dropped = stray(graph) if name == "background" else torch.zeros_like(graph.owners(), dtype=torch.bool)
            tables[name], sources = regrow(tables[name], self.usage[name], dropped, most)
            self.moments[name] = self.moments[name][sources]
            if name == "actors":
                graph.starts = np.searchsorted(sources.cpu().numpy(), graph.starts)
                tables["sheen"], self.moments["sheen"] = tables["sheen"][sources], self.moments["sheen"][sources]
        hold_in_boxes(graph)
        self.usage = {name: Usage.none(tables[name]) for name in GAUSSIANS}
