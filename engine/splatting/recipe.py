"""Fits a scene graph to its pictures: the whole scene first, then the vehicles in three stages."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import Folder

from . import road
from .actors import BOX_MARGIN_M
from .capture import Capture
from .coverage import note_sightings
from .density import Usage, regrow, stray
from .depths import Depths
from .files import graph_from, graph_state, save_graph
from .grading import roughness
from .graph import STATIC, SceneGraph
from .losses import CELL_PX, depth_loss, photometric
from .nodes import SHADOW_ROWS
from .raster import Tally
from .raster.layout import COLUMNS, INTENSITY, LOGIT, MEAN
from .raster.threads import each
from .rules import VEHICLE_STAGES, WHOLE_SCENE
from .settings import Settings
from .shapes import hold_in_box
from .survey import GAUSSIANS, Sighting, paint, shares_of, survey
from .tables import Loan
from .vehicles import glimpses_in, make_assets

BATCH = 2  # pictures a step: drawn side by side, then learned from one after the other
_DEPTH_WEIGHT = 8.0
_GRID_SMOOTHNESS = 1e3
_GROWS_UNTIL = 0.6  # of the whole scene's passes
_GAUSSIANS_A_PIXEL = {"background": 0.014, "actors": 0.004}  # at most, of all the pictures
_FADE = 0.3  # off each logit between passes, so that what no picture needs fades away
_LAST_PACE, _LAST_STRIDE_PACE = 0.2, 0.03


class SplatRecipe:
    """A `Recipe`. A pass shows each picture once."""

    def __init__(
        self, graph: SceneGraph, capture: Capture, depths: Sequence[Depths], settings: Settings
    ) -> None:
        self.graph, self.capture, self.depths, self.settings = graph, capture, depths, settings
        self.images = [shot.image.to(graph.device) for shot in capture.shots]
        self.steps_a_pass = math.ceil(len(capture.shots) / BATCH)
        self.later = [rules for share, rules in VEHICLE_STAGES for _ in range(round(share * settings.passes))]
        self.scene_passes = settings.passes - len(self.later)
        self.steps = settings.passes * self.steps_a_pass
        self.seeded = {name: len(graph.tables[name]) for name in _GAUSSIANS_A_PIXEL}
        self.notes: dict[str, Any] = {}
        self._forget()

    def _forget(self) -> None:
        tables = self.graph.tables
        self.moments = {name: table.new_zeros(len(table), 2, COLUMNS) for name, table in tables.items()}
        self.usage = {name: Usage.none(tables[name]) for name in GAUSSIANS}

    def step(self, step: int) -> dict[str, float]:
        if step == 0:
            paint(self.graph, self.capture.shots)
        number, place = divmod(step, self.steps_a_pass)
        order = keyed_rng("pictures", self.settings.seed, number).permutation(len(self.images))
        rules, batch = self._rules(number), order[BATCH * place :][:BATCH].tolist()
        self.graph.shiny |= "sheen" in rules
        seen = each(lambda index: self._look(index, number, rules), batch, self.graph.device)
        for loan, tally, _ in seen:
            loan.repay(self.moments, rules)
            if number < self.scene_passes:
                for name, share in shares_of(loan, tally).items():
                    self.usage[name].add(share.indices, share.weight, share.pull)
        if place == self.steps_a_pass - 1 and number < self.scene_passes:
            self._tend(number)
        if step == self.steps - 1:
            self._finish()
        return {"loss": float(sum(error for *_, error in seen)) / len(seen)}

    def _rules(self, number: int) -> dict[str, torch.Tensor]:
        device, progress = self.graph.device, number / self.scene_passes
        if progress >= 1:
            return {
                name: rule.packed(1, 1, device)
                for name, rule in self.later[number - self.scene_passes].items()
            }
        pace = _LAST_PACE ** max((progress - _GROWS_UNTIL) / (1 - _GROWS_UNTIL), 0)
        unused = () if self.settings.appearance else ("exposures", "grids")
        used = ((name, rule) for name, rule in WHOLE_SCENE.items() if name not in unused)
        return {name: rule.packed(pace, _LAST_STRIDE_PACE**progress, device) for name, rule in used}

    def _look(
        self, index: int, number: int, rules: dict[str, torch.Tensor]
    ) -> tuple[Loan, Tally, torch.Tensor]:
        shot, graph, loan, tally = (
            self.capture.shots[index],
            self.graph,
            Loan(self.graph.tables, rules),
            Tally(),
        )
        drawing, target = graph.draw(loan, shot, tally), self.images[index] / 255
        colours = torch.where(graph.bodies[shot.camera][3] > 0, target, drawing.colours)
        error = photometric(colours, target, divmod((7 * number + index) % CELL_PX**2, CELL_PX))
        loss = error * target[0].numel() + _DEPTH_WEIGHT * depth_loss(drawing.picture, self.depths[index])
        if loss.requires_grad:  # in the vehicles' stages, a picture may have none
            (loss + _GRID_SMOOTHNESS * roughness(loan.taken["grids"][1])).backward()
        if number >= self.scene_passes:
            self._keep_to_vehicles(loan)
        return loan, tally, error.detach()

    def _keep_to_vehicles(self, loan: Loan) -> None:
        vehicles = self.graph.tensor(self.graph.actors.categories == Category.VEHICLE)
        for name, (indices, rows) in loan.taken.items():
            if rows.grad is not None:
                by_row = {"fits": indices, "shadows": indices // SHADOW_ROWS}
                rows.grad *= vehicles[by_row[name] if name in by_row else self.graph.owners(indices), None]

    def _tend(self, number: int) -> None:
        """Between the passes over the whole scene."""
        graph, tables = self.graph, self.graph.tables
        graph.ground = road.smooth(tables["road"], self.usage["road"].weight, graph.ground)
        growth = (number + 1) / (_GROWS_UNTIL * self.scene_passes)
        pixels = sum(image[0].numel() for image in self.images)
        for name, share in _GAUSSIANS_A_PIXEL.items():
            most = int(np.interp(growth, (0, 0.8), (self.seeded[name], share * pixels))) * (growth <= 1)
            tables[name][:, LOGIT] -= _FADE * (growth <= 1)
            dropped = stray(graph) if name == "background" else None
            tables[name], sources = regrow(tables[name], self.usage[name], dropped, most)
            self.moments[name] = self.moments[name][sources]
            if name == "actors":
                graph.starts = np.searchsorted(sources.cpu().numpy(), graph.starts)
        hold_in_box(tables["actors"], graph.tensor(graph.actors.sizes_m / 2)[graph.owners()], BOX_MARGIN_M)
        if number == self.scene_passes - 1:
            self._make_assets()
        self.usage = {name: Usage.none(tables[name]) for name in GAUSSIANS}

    def _make_assets(self) -> None:
        graph, glimpses = self.graph, defaultdict(list)
        open_road = torch.zeros_like(self.usage["road"].weight)

        def noting(sighting: Sighting) -> Sighting:
            road.note_open_road(graph, sighting, open_road)
            for actor, glimpse in glimpses_in(graph, sighting).items():
                glimpses[actor].append(glimpse)
            return sighting

        note_sightings(graph, map(noting, survey(graph, self.capture.shots)))
        make_assets(graph, glimpses, self.settings.seed)
        road.uncover(graph, open_road)
        self._forget()

    def _finish(self) -> None:
        """Each Gaussian of the scenery returns LiDAR as the nearest logged point did."""
        if self.capture.sweeps:
            points = np.concatenate([sweep.points[::2] for sweep in self.capture.sweeps])
            tree = KDTree(points[:, :3], balanced_tree=False)
            for rows in map(self.graph.tables.__getitem__, STATIC):
                nearest = tree.query(rows[:, MEAN].cpu().numpy(), eps=1.0)[1]
                rows[:, INTENSITY] = rows.new_tensor(np.append(points[:, 3], 0.0)[nearest])

    def state_dict(self) -> dict[str, Any]:
        tensors, notes = graph_state(self.graph)
        usage = {name: usage.counts for name, usage in self.usage.items()}
        return {"tensors": tensors, "notes": notes, "moments": self.moments, "usage": usage}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        device = self.graph.device
        self.graph = graph_from(state["tensors"], state["notes"], device)
        self.moments = {name: moments.to(device, copy=True) for name, moments in state["moments"].items()}
        self.usage = {name: Usage(counts.to(device, copy=True)) for name, counts in state["usage"].items()}

    def export(self, folder: Folder, name: str) -> None:
        save_graph(folder, name, self.graph, self.notes)
