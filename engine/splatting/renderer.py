"""Renders any traffic, from any ego pose, in a reconstructed scene."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from hardmile.engine.rendering import rig_for, scaled_camera
from hardmile.engine.rendering.views import png
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import CameraFrame, LidarFrame, SensorFrames
from hardmile.engine.scene.tracks import Tracks

from .capture import focal_px_of, lens_of
from .coverage import sharp, supported, weighed
from .frames import row_maps, upright
from .graph import STATIC, Moment, SceneGraph, in_view, posed_rows, with_body
from .ground import densely
from .library import Asset, Library, assets_of
from .lidar import scan
from .nodes import Node
from .raster import Lens, rasterise
from .raster.layout import ALPHA, COLOUR, DEPTH, RGB
from .raster.threads import each, keep_freed_memory
from .sky import sky_of
from .tables import Loan

_EGO_SPAN_M = 6.0  # over which the slope is taken
_JPEG_QUALITY = 95
_MOST_DEPTH_CM = 65535


@dataclass(frozen=True, eq=False)
class _Tableau:
    """One moment: the ego, and the agents that are there."""

    world_from_ego: np.ndarray  # (4, 4)
    moment: Moment  # whose exposure is used
    agents: np.ndarray  # (n,) indices
    nodes: list[Node]
    poses: np.ndarray  # (n, 4, 4)


class SplatSceneRenderer:
    """A `SceneRenderer`. `width` is each picture's longer side; `assets` come from other scenes."""

    def __init__(
        self, scene: Scene, graph: SceneGraph, width: int = 400, assets: Sequence[Asset] = ()
    ) -> None:
        keep_freed_memory()
        self.graph, rig = graph, rig_for(scene)
        logged = {camera.name: camera for camera in rig.cameras}
        self._cameras = [scaled_camera(logged[camera.name], width) for camera in graph.cameras]
        self._lidars = rig.lidars
        self._focal_px = focal_px_of(graph.cameras)
        self._bodies = [
            torch.nn.functional.interpolate(body[None], (camera.height, camera.width))[0]
            for body, camera in zip(graph.bodies, self._cameras, strict=True)
        ]
        self._library = Library(assets_of(graph), assets, graph.device)
        self._path = densely(graph.path)

    def _ego_at(self, pose: np.ndarray) -> np.ndarray:
        """(4, 4). It sits on the ground as the logged ego did nearest to there, and on its path as logged."""
        ground = self.graph.ground
        logged = self._path[np.linalg.norm(self._path[:, :2, 3] - pose[:2], axis=1).argmin()]
        places = np.array([pose[:2], logged[:2, 3]])
        height_m = logged[2, 3] + np.subtract(*ground.height_m(places))
        normal = logged[:3, 2] + np.subtract(*ground.normals(places, _EGO_SPAN_M))
        return upright(np.insert(pose, 2, height_m)[None], normal[None] / np.linalg.norm(normal))[0]

    def render(
        self, agents: Tracks, lights: Lights, world_from_ego: np.ndarray, times_s: Sequence[float]
    ) -> SensorFrames:
        """Frames in order of time, then in the rig's order. Traffic lights look as they did in the log."""
        # The latest first, so that borrowed assets suit the present's view.
        tableaux = [self._tableau(agents, step, world_from_ego[step]) for step in range(len(times_s))[::-1]][
            ::-1
        ]
        moments = list(zip(tableaux, map(float, times_s), strict=True))
        views = [(*moment, number) for moment in moments for number in range(len(self._cameras))]
        sweeps = [(*moment, lidar) for moment in moments for lidar in self._lidars]
        frames, coverage = zip(
            *each(lambda view: self._photograph(*view), views, self.graph.device), strict=True
        )
        elevations_m = np.zeros((len(tableaux), len(agents)))
        for row, tableau in zip(elevations_m, tableaux, strict=True):
            centres = np.linalg.inv(tableau.world_from_ego) @ tableau.poses
            row[tableau.agents] = centres[:, 2, 3] - agents.sizes_m[tableau.agents, 2] / 2
        lidars = []
        for tableau, time_s, lidar in sweeps:
            world_from_lidar = tableau.world_from_ego @ lidar.ego_from_lidar
            points = scan(
                lambda *view, t=tableau: self._rows(t, Loan(self.graph.tables), *view)[0],
                world_from_lidar,
                self.graph.device,
            )
            lidars.append(LidarFrame(lidar, time_s, points))
        return SensorFrames(frames, tuple(lidars), np.array(coverage), elevations_m)

    def _tableau(self, agents: Tracks, step: int, world_from_ego: np.ndarray) -> _Tableau:
        graph, there = self.graph, np.flatnonzero(agents.valid[:, step] & (agents.sizes_m > 0).all(axis=1))
        offset = np.append(graph.origin[:2], 0.0)
        poses, ego = agents.poses[there, step] - offset, world_from_ego - offset
        bearings_rad = wrap_angle(np.arctan2(ego[1] - poses[:, 1], ego[0] - poses[:, 0]) - poses[:, 2])
        assets = (
            self._library.asset_for(
                agents.ids[agent], agents.categories[agent], agents.sizes_m[agent], bearing
            )
            for agent, bearing in zip(there, bearings_rad, strict=True)
        )
        bodies = [asset.at(pose) for asset, pose in zip(assets, poses, strict=True)]
        heights_m = graph.ground.height_m(poses) + np.array([clearance_m for _, clearance_m in bodies])
        nearest = np.linalg.norm(graph.path[:, :2, 3] - ego[:2], axis=1).argmin()
        return _Tableau(
            self._ego_at(ego),
            graph.moment(graph.steps[nearest]),
            there,
            [node for node, _ in bodies],
            graph.ground.stand(np.insert(poses, 2, heights_m, axis=1)),
        )

    def _rows(
        self, tableau: _Tableau, loan: Loan, world_from_camera: np.ndarray, lens: Lens
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The scenery in view, the agents and their shadows; and 1 + the agent's index for each of theirs."""
        graph, sizes_m = self.graph, np.array([node.size_m for node in tableau.nodes]).reshape(-1, 3)
        seen = np.flatnonzero(in_view(world_from_camera, lens, tableau.poses, sizes_m))
        nodes, poses = [tableau.nodes[index] for index in seen], tableau.poses[seen]
        placed = posed_rows(nodes, graph.tensor(row_maps(poses)), poses, world_from_camera)
        scenery = graph.static_rows(loan, graph.tensor(np.linalg.inv(world_from_camera)), lens)
        numbers = np.repeat(tableau.agents[seen] + 1, [len(node.rows) for node in nodes])
        return torch.cat(scenery + placed), graph.tensor(numbers)

    def _photograph(self, tableau: _Tableau, time_s: float, number: int) -> tuple[CameraFrame, float]:
        graph, camera, loan = self.graph, self._cameras[number], Loan(self.graph.tables)
        lens, world_from_camera = lens_of(camera), tableau.world_from_ego @ camera.ego_from_camera
        view = graph.tensor(np.linalg.inv(world_from_camera)), lens
        rows, numbers = self._rows(tableau, loan, world_from_camera, lens)
        picture, shown_px = weighed(rows, *view)
        colours = with_body(graph.finish(loan, picture, *view, number, tableau.moment), self._bodies[number])
        outside = self._bodies[number][3] == 0

        # The same Gaussians again, red where the log supports them, and green where they are an agent.
        seen = torch.cat([graph.tables[f"{name}_seen"][loan.taken[name][0]] for name in STATIC])
        scenery, bodies = rows[: len(seen)], rows[len(seen) :][: len(numbers)]
        rows[:, COLOUR] = rows.new_tensor([1.0, 0.0, 0.0])
        logged_px = shown_px[: len(seen)] * (graph.cameras[number].width / camera.width) ** 2
        eye = graph.tensor(world_from_camera[:3, 3])
        scenery[:, COLOUR.start] = supported(scenery, seen, eye, logged_px)
        bodies[:, COLOUR.start], bodies[:, COLOUR.start + 1] = sharp(bodies, eye, self._focal_px), 1.0
        support, of_agents, _ = rasterise(rows, *view)[RGB]
        alpha = picture[ALPHA]
        sky = sky_of(graph.tables["sky_seen"], *view)[0]
        coverage = torch.where(alpha > 0.5, support / alpha, sky)[outside].mean()

        depth_cm = 100 * picture[DEPTH] / alpha.clamp(min=0.5) + 0.5
        depth_cm *= (alpha > 0.5) & outside & (depth_cm <= _MOST_DEPTH_CM)
        instances = _instances(bodies, numbers, *view) * ((of_agents > 0.5) & outside).cpu().numpy()
        pixels = (colours.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).cpu().numpy()
        Image.fromarray(pixels).save(image := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
        layers = (
            png(Image.fromarray(layer.astype(np.uint16))) for layer in (depth_cm.cpu().numpy(), instances)
        )
        return CameraFrame(camera, time_s, image.getvalue(), *layers), float(coverage)


def _instances(
    rows: torch.Tensor, numbers: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens
) -> np.ndarray:
    """(H, W): the number of the agent that makes most of each pixel, where agents make over half of it.

    Each binary digit of the numbers is blended as one colour.
    """
    agents, ranks = numbers.unique(return_inverse=True)
    digits = torch.arange(3 * -(-len(agents).bit_length() // 3), device=rows.device)
    blended = []
    for three in digits.split(3) if len(agents) else ():
        rows[:, COLOUR] = ((ranks[:, None] >> three) & 1).to(rows)
        picture = rasterise(rows, camera_from_world, lens)
        blended.append(picture[RGB] / picture[ALPHA].clamp(min=1e-6))
    if not blended:
        return np.zeros((lens.height, lens.width))
    shares = torch.cat(blended)
    found = ((shares > 0.5).long() << digits[:, None, None]).sum(0).clamp(max=len(agents) - 1)
    # Where three agents meet, the digits can spell a fourth. The nearest clear pixel decides there.
    unclear = (((shares - 0.5).abs() < 0.2).any(0) | (picture[ALPHA] < 0.5)).cpu().numpy()
    nearest = ndimage.distance_transform_edt(unclear, None, False, True)
    return agents[found].cpu().numpy()[tuple(nearest)]
