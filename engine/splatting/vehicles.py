"""Turns each vehicle's node into a whole asset: its best views, a rebuild from those, and its unseen sides.

This stands in for BehaviorWorldGen's MVSAM3D, a learned model.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.tracks import Category

from .actors import BOX_MARGIN_M
from .capture import Shot, lens_of
from .frames import moved, pose_of
from .graph import BEARINGS_RAD, STATIC, SceneGraph
from .raster import Lens, rasterise, visible
from .raster.layout import ALPHA, COLOUR, COLUMNS, NEAR_M, RGB, STRIDE
from .raster.threads import each
from .rules import REBUILD
from .shapes import figure_rows, hold_in_box, mirrored, missing_from, stretched, thinned
from .survey import Sighting
from .tables import Loan, adam

_BEST_VIEWS, _REBUILD_ROUNDS = 6, 4
_LEAST_AREA_PX = 200.0
_FILLS_ITS_BOX = 0.55  # the share of its box's outline that a body covers when nothing hides it
_SHARP_PX_PER_M = 40.0
_MIRROR_GAP_M, _DONOR_GAP_M = 0.12, 0.25
_BARELY_SEEN = 0.4  # of the other flank's worth
_DONOR_SHRINK, _FIGURE_SHRINK = 0.94, 0.8
_CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
_PAD_PX = 4


@dataclass(frozen=True, eq=False)
class Glimpse:
    """One actor in one picture."""

    shot: Shot
    area_px: float  # that it shows in
    visibility: float
    px_per_m: float
    bearing_rad: float  # of the camera, in the actor's frame
    window: tuple[int, int, int, int]  # left, top, right, bottom

    @property
    def worth(self) -> float:
        return self.visibility * min(self.px_per_m / _SHARP_PX_PER_M, 1.0)


def glimpses_in(graph: SceneGraph, sighting: Sighting) -> dict[int, Glimpse]:
    shot, share, found = sighting.shot, sighting.shares["actors"], {}
    camera = graph.cameras[shot.camera]
    areas_px = torch.bincount(graph.owners(share.indices), share.weight, len(graph.actors)).tolist()
    camera_from_world = np.linalg.inv(shot.world_from_ego @ camera.ego_from_camera)
    for actor, pose in zip(*graph.logged_poses(shot.time_s), strict=True):
        if areas_px[actor] < 1:
            continue
        camera_from_actor = camera_from_world @ pose
        corners = moved(camera_from_actor, _CORNERS * graph.actors.sizes_m[actor])
        corners[:, 2] = corners[:, 2].clip(min=NEAR_M)
        pixels = (corners @ camera.intrinsics.T)[:, :2] / corners[:, 2:]
        bounds = np.array([pixels.min(axis=0) - _PAD_PX, pixels.max(axis=0) + _PAD_PX])
        left, top, right, bottom = bounds.clip(0, (camera.width, camera.height)).astype(int).ravel().tolist()
        x, y, _, _ = np.linalg.inv(camera_from_actor)[:, 3]
        found[int(actor)] = Glimpse(
            shot,
            areas_px[actor],
            min(areas_px[actor] / (_FILLS_ITS_BOX * np.ptp(pixels, axis=0).prod()), 1.0),
            camera.intrinsics[0, 0] / math.hypot(x, y),
            math.atan2(y, x),
            (left, top, right, bottom),
        )
    return found


def best_views(glimpses: Sequence[Glimpse]) -> list[Glimpse]:
    """Large and unhidden ones, each from as new a direction as can be had."""
    left, chosen = [g for g in glimpses if g.area_px > _LEAST_AREA_PX], list[Glimpse]()

    def gain(glimpse: Glimpse) -> float:
        alike = max((math.cos(glimpse.bearing_rad - other.bearing_rad) for other in chosen), default=0.0)
        return glimpse.visibility * math.sqrt(glimpse.area_px) * (1.05 - max(alike, 0.0) ** 4)

    while left and len(chosen) < _BEST_VIEWS:
        chosen.append(max(left, key=gain))
        left.remove(chosen[-1])
    return chosen


def wholeness(glimpses: Sequence[Glimpse]) -> np.ndarray:
    """From 0 to 1: how well the log shows it from each of the bearings, on either side."""
    sides = np.zeros(len(BEARINGS_RAD))
    for glimpse in glimpses:
        apart_rad = np.abs(BEARINGS_RAD - abs(glimpse.bearing_rad))
        sides = np.maximum(sides, glimpse.worth * np.cos(apart_rad).clip(0) ** 4)
    return sides


@dataclass(frozen=True, eq=False)
class _Crop:
    lens: Lens
    camera_from_actor: torch.Tensor
    colours: torch.Tensor  # (3, h, w), without the camera's grading
    inside: torch.Tensor  # (h, w)
    sure: torch.Tensor  # (h, w): neither on its outline, nor hidden by something else


def _crops(graph: SceneGraph, shot: Shot, glimpses: dict[int, Glimpse]) -> dict[int, _Crop]:
    """An actor's mask is its share of the scene's own rendering."""
    loan, lens, crops = Loan(graph.tables), lens_of(graph.cameras[shot.camera]), {}
    drawing = graph.draw(loan, shot)
    colours = drawing.picture[RGB] + shot.image.to(graph.device) / 255 - drawing.colours
    owners = torch.full((len(drawing.rows),), -1, device=graph.device)
    indices, first = loan.taken["actors"][0], sum(len(loan.taken[name][0]) for name in STATIC)
    owners[first : first + len(indices)] = graph.owners(indices)
    for actor, glimpse in glimpses.items():
        left, top, right, bottom = glimpse.window
        crop = replace(lens, cx=lens.cx - left, cy=lens.cy - top, width=right - left, height=bottom - top)
        shown = visible(drawing.rows, drawing.camera_from_world, crop)
        rows, own = drawing.rows[shown], owners[shown] == actor
        rows[:, COLOUR] = own[:, None].to(rows)
        share = rasterise(rows, drawing.camera_from_world, crop)[0]
        alone = rasterise(rows[own], drawing.camera_from_world, crop)[ALPHA]
        sure = (alone - share < 0.1) & ((share > 0.6) | (share < 0.15))
        sure &= graph.bodies[shot.camera][3, top:bottom, left:right] == 0
        camera_from_actor = drawing.camera_from_world @ pose_of(drawing.row_maps[actor])
        crops[actor] = _Crop(crop, camera_from_actor, colours[:, top:bottom, left:right], share > 0.5, sure)
    return crops


def _rebuilt(rows: torch.Tensor, crops: Sequence[_Crop], rng: np.random.Generator) -> torch.Tensor:
    """Fitted alone, over random backdrops, so that it owes nothing to what stood behind it."""
    rows, moments = rows.clone(), rows.new_zeros(len(rows), 2, COLUMNS)
    rule, everything = REBUILD.packed(1.0, 1.0, rows.device), torch.arange(len(rows), device=rows.device)
    for crop in [*reversed(crops)] * _REBUILD_ROUNDS:
        learning, backdrop = rows.clone().requires_grad_(), rows.new_tensor(rng.random((3, 1, 1)))
        picture = rasterise(learning, crop.camera_from_actor, crop.lens)
        error = (
            picture[RGB] + (1 - picture[ALPHA]) * backdrop - torch.where(crop.inside, crop.colours, backdrop)
        )
        (gradient,) = torch.autograd.grad((error.abs() * crop.sure).sum() / 3, learning)
        adam(rows, moments, everything, gradient, rule)
    return rows


def _by_symmetry(rows: torch.Tensor, width_m: float, glimpses: Sequence[Glimpse]) -> torch.Tensor:
    """Adds the better seen side to the other: where that has gaps, or all over a flank barely seen."""
    sides = [
        max((g.worth * math.sin(g.bearing_rad) * sign for g in glimpses), default=0.0) for sign in (1, -1)
    ]
    seen = rows[(rows[:, 1] > 0) == (sides[0] >= sides[1])]
    # The body's middle is its box's, unless the outermost parts on both sides say otherwise.
    left_m, right_m = rows[:, 1].quantile(rows.new_tensor([0.98, 0.02])).tolist()
    plane_m = (left_m + right_m) / 2 if left_m - right_m > 0.75 * width_m else 0.0
    mirror = mirrored(seen, plane_m)
    if min(sides) < _BARELY_SEEN * max(sides):
        outwards = -1 if sides[0] >= sides[1] else 1
        own_flank, new_flank = ((part[:, 1] - plane_m) * outwards > 0.3 * width_m for part in (rows, mirror))
        rows, mirror = torch.cat([rows[~own_flank], mirror[new_flank]]), mirror[~new_flank]
    return torch.cat([rows, missing_from(rows, mirror, _MIRROR_GAP_M)])


def _paint(rows: torch.Tensor, size_m: np.ndarray) -> torch.Tensor:
    """The colour of the doors."""
    band = (rows[:, 2] / size_m[2] + 0.03).abs() < 0.15
    return (rows[band] if band.any() else rows)[:, COLOUR].median(0).values


def _from_donor(rows: torch.Tensor, size_m: np.ndarray, donor: torch.Tensor) -> torch.Tensor:
    """Adds the parts of another body, already of this size, that this one lacks; in this one's paint."""
    if len(rows):
        voxel_m = max(3 * float(rows[:, STRIDE].median()), size_m.max() / 45)
        donor, theirs = thinned(donor, voxel_m), _paint(donor, size_m)
        painted = torch.exp(-(((donor[:, COLOUR] - theirs).norm(dim=1, keepdim=True) / 0.3) ** 2))
        donor[:, COLOUR] = (donor[:, COLOUR] + painted * (_paint(rows, size_m) - theirs)).clamp(min=0)
    return torch.cat([rows, missing_from(rows, donor, _DONOR_GAP_M)])


def make_assets(graph: SceneGraph, glimpses: dict[int, list[Glimpse]], seed: int) -> None:
    """Replaces each vehicle's rows, and notes every actor's wholeness."""
    actors, table = graph.actors, graph.tables["actors"]
    for actor, sides in enumerate(graph.wholeness):
        sides[:] = wholeness(glimpses[actor])
    nodes = [table[graph.rows_of(actor)] for actor in range(len(actors))]
    ranked = np.argsort(-graph.wholeness.mean(axis=1), kind="stable").tolist()
    vehicles = [a for a in ranked if actors.categories[a] == Category.VEHICLE and len(nodes[a])]

    wanted: dict[Shot, dict[int, Glimpse]] = defaultdict(dict)
    for actor in vehicles:
        for glimpse in best_views(glimpses[actor]):
            wanted[glimpse.shot][actor] = glimpse
    cut = each(lambda shot: _crops(graph, shot, wanted[shot]), list(wanted), graph.device)

    def rebuild(actor: int) -> torch.Tensor:
        crops = [found[actor] for found in cut if actor in found]
        rows = _rebuilt(nodes[actor], crops, keyed_rng("backdrop", seed, actor))
        return _by_symmetry(rows, actors.sizes_m[actor, 1], glimpses[actor])

    for rank, (actor, rows) in enumerate(zip(vehicles, each(rebuild, vehicles, graph.device), strict=True)):
        size_m = actors.sizes_m[actor]
        if donors := alike(actors.sizes_m[vehicles[:rank]], size_m):
            donor = vehicles[donors[0]]
            offered = stretched(nodes[donor], _DONOR_SHRINK * size_m / actors.sizes_m[donor])
        else:
            offered = figure_rows(Category.VEHICLE, _FIGURE_SHRINK * size_m, actors.ids[actor]).to(rows)
        nodes[actor] = _from_donor(rows, size_m, offered)
        hold_in_box(nodes[actor], rows.new_tensor(size_m / 2), BOX_MARGIN_M)
    graph.tables["actors"], graph.starts = torch.cat([table[:0], *nodes]), np.cumsum([0, *map(len, nodes)])
    graph.tables["sheen"] = torch.zeros_like(graph.tables["actors"])


def alike(sizes_m: np.ndarray, size_m: np.ndarray, within: float = 1.2) -> list[int]:
    """Which of the sizes (n, 3) are within that factor of one along every axis."""
    return np.flatnonzero((np.abs(np.log(sizes_m / size_m)) < math.log(within)).all(axis=1)).tolist()
