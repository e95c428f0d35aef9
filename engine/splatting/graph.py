"""The scene graph: what a reconstruction learns, and how one view of it is drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from hardmile.engine.scene.sensors import Camera

from .actors import Actors
from .capture import Shot, lens_of
from .frames import mapped, row_maps, shift_maps, shift_pose
from .grading import GRID_ROWS, graded
from .ground import Ground
from .nodes import SHADOW_MARGIN_M, SHADOW_ROWS, Node
from .raster import Lens, Tally, rasterise, visible
from .raster.layout import ALPHA, COLUMNS, RGB
from .sky import SKY_TEXELS, sky_of
from .tables import Loan

STATIC = ("background", "road")
BEARINGS_RAD = np.linspace(0, math.pi, 9)  # of an eye, from an actor's front to its back


@dataclass(frozen=True, eq=False)
class Moment:
    """A time, as shares of one or two of the keyframes that were trained on."""

    keyframes: np.ndarray
    shares: torch.Tensor

    def take(self, loan: Loan, name: str, firsts: np.ndarray, rows: int = 1) -> torch.Tensor:
        """(len(firsts) * rows, 16) from a table that has `rows` rows a keyframe, from each of `firsts`."""
        indices = (firsts + self.keyframes[:, None])[..., None] * rows + np.arange(rows)
        taken = loan.take(name, indices.ravel())
        return taken if len(self.keyframes) == 1 else (self.shares @ taken.view(2, -1)).view(-1, COLUMNS)


@dataclass(frozen=True, eq=False)
class Drawing:
    colours: torch.Tensor  # (3, H, W), as the camera would give them
    picture: torch.Tensor  # (5, H, W) of the Gaussians alone
    rows: torch.Tensor  # in the world: those taken from the STATIC tables, then "actors", then "shadows"
    camera_from_world: torch.Tensor
    row_maps: dict[int, torch.Tensor]  # of the actors in view


@dataclass(eq=False)
class SceneGraph:
    """K keyframes, C cameras and A actors. Each table has rows of sixteen:

    - background, road, actors, shadows (A * SHADOW_ROWS): Gaussians; sheen: one for each of `actors`
    - egos (K), mounts (C), fits (A), motions (A * K): shifts of poses
    - bends (A * K * 3), exposures (C * K), grids (C * GRID_ROWS), and sky, which is the cubemap in pieces

    Training ends by adding background_seen, road_seen and sky_seen, from which coverage is measured.
    """

    origin: np.ndarray  # (3,) of its frame, in the scene's
    cameras: tuple[Camera, ...]
    bodies: list[torch.Tensor]  # (4, H, W) uint8 for each camera: the ego's own body, and its mask
    steps: np.ndarray  # (K,)
    path: np.ndarray  # (K, 4, 4) world_from_ego
    ground: Ground
    actors: Actors
    starts: np.ndarray  # (A + 1,) of each actor's rows
    wholeness: np.ndarray  # (A, 9) from 0 to 1: how well the log shows each actor from each bearing
    tables: dict[str, torch.Tensor]
    shiny: bool = False  # whether `sheen` is in use

    @property
    def device(self) -> torch.device:
        return self.tables["sky"].device

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def moment(self, step: float) -> Moment:
        share, first = math.modf(np.interp(step, self.steps, np.arange(len(self.steps))))
        shares = np.array([1 - share, share] if share else [1.0])
        return Moment(int(first) + np.arange(len(shares)), self.tensor(shares))

    def rows_of(self, actor: int) -> slice:
        return slice(self.starts[actor], self.starts[actor + 1])

    def owners(self, indices: torch.Tensor | None = None) -> torch.Tensor:
        """The actor of those rows of that table, or of all."""
        starts = torch.as_tensor(self.starts, device=self.device)
        rows = torch.arange(self.starts[-1], device=self.device) if indices is None else indices
        return torch.searchsorted(starts, rows, right=True) - 1

    def logged_poses(self, time_s: float) -> tuple[np.ndarray, np.ndarray]:
        """The actors that are there, and world_from_actor (n, 4, 4)."""
        there, states = self.actors.at(time_s)
        return there, self.ground.stand(states)

    def camera_from_world(self, loan: Loan, shot: Shot) -> torch.Tensor:
        mount = loan.take("mounts", np.array([shot.camera]))[0]
        ego = self.moment(shot.step).take(loan, "egos", np.zeros(1, int))[0]
        camera_from_ego = self.tensor(np.linalg.inv(self.cameras[shot.camera].ego_from_camera))
        ego_from_world = self.tensor(np.linalg.inv(shot.world_from_ego))
        return shift_pose(mount) @ camera_from_ego @ shift_pose(ego) @ ego_from_world

    def static_rows(self, loan: Loan, camera_from_world: torch.Tensor, lens: Lens) -> list[torch.Tensor]:
        return [loan.take(name, visible(self.tables[name], camera_from_world, lens)) for name in STATIC]

    def nodes(self, loan: Loan, actors: np.ndarray, moment: Moment) -> tuple[list[Node], torch.Tensor]:
        """Those actors, and the row maps (n, 17, 17) that correct their logged poses."""
        counts, keyframes = np.diff(self.starts)[actors].tolist(), len(self.steps)
        indices = np.concatenate([np.empty(0, int), *(np.arange(*self.starts[a : a + 2]) for a in actors)])
        rows = loan.take("actors", indices).split(counts)
        sheens: Sequence[torch.Tensor | None] = (
            loan.take("sheen", indices).split(counts) if self.shiny else [None] * len(actors)
        )
        shadows = loan.take("shadows", (actors[:, None] * SHADOW_ROWS + np.arange(SHADOW_ROWS)).ravel())
        bending = self.actors.deformable[actors]
        bends = iter(moment.take(loan, "bends", actors[bending] * keyframes, 3).view(-1, 3, COLUMNS).unbind())
        moving = self.tensor(~self.actors.still[actors, None])
        shifts = loan.take("fits", actors) + moving * moment.take(loan, "motions", actors * keyframes)
        parts = zip(actors, rows, shadows.split([SHADOW_ROWS] * len(actors)), sheens, bending, strict=True)
        return [
            Node(self.actors.sizes_m[actor], own, shadow, sheen, next(bends) if bent else None)
            for actor, own, shadow, sheen, bent in parts
        ], shift_maps(shifts)

    def finish(
        self,
        loan: Loan,
        picture: torch.Tensor,
        camera_from_world: torch.Tensor,
        lens: Lens,
        camera: int,
        moment: Moment,
    ) -> torch.Tensor:
        """The Gaussians' picture over the sky, in that camera's colours."""
        cubemap = loan.take("sky", torch.arange(len(self.tables["sky"]))).view(3, 6 * SKY_TEXELS, SKY_TEXELS)
        colours = torch.addcmul(picture[RGB], 1 - picture[ALPHA], sky_of(cubemap, camera_from_world, lens))
        exposure = moment.take(loan, "exposures", np.array([camera * len(self.steps)]))
        return graded(colours, loan.take("grids", camera * GRID_ROWS + np.arange(GRID_ROWS)) + exposure)

    def draw(self, loan: Loan, shot: Shot, tally: Tally | None = None) -> Drawing:
        """A logged picture again, without the ego's body."""
        camera, moment = self.cameras[shot.camera], self.moment(shot.step)
        lens, camera_from_world = lens_of(camera), self.camera_from_world(loan, shot)
        world_from_camera = shot.world_from_ego @ camera.ego_from_camera
        there, poses = self.logged_poses(shot.time_s)
        seen = in_view(world_from_camera, lens, poses, self.actors.sizes_m[there])
        nodes, shifts = self.nodes(loan, there[seen], moment)
        maps = shifts @ self.tensor(row_maps(poses[seen]))
        placed = posed_rows(nodes, maps, poses[seen], world_from_camera)
        rows = torch.cat(self.static_rows(loan, camera_from_world, lens) + placed)
        picture = rasterise(rows, camera_from_world, lens, tally)
        colours = self.finish(loan, picture, camera_from_world, lens, shot.camera, moment)
        return Drawing(
            colours,
            picture,
            rows,
            camera_from_world,
            dict(zip(there[seen].tolist(), maps.detach(), strict=True)),
        )


def in_view(world_from_camera: np.ndarray, lens: Lens, poses: np.ndarray, sizes_m: np.ndarray) -> np.ndarray:
    """Which of the boxes at `poses` (n, 4, 4) may show, or their shadows."""
    x, _, z = ((poses[:, :3, 3] - world_from_camera[:3, 3]) @ world_from_camera[:3, :3]).T
    reach_m = np.linalg.norm(sizes_m, axis=1) / 2 + SHADOW_MARGIN_M
    left, right = lens.cx / lens.fx, (lens.width - lens.cx) / lens.fx
    return (x - right * z < reach_m * math.hypot(1, right)) & (-x - left * z < reach_m * math.hypot(1, left))


def posed_rows(
    nodes: Sequence[Node], maps: torch.Tensor, poses: np.ndarray, world_from_camera: np.ndarray
) -> list[torch.Tensor]:
    """Each node's body in the world, and then each one's shadow."""
    eyes, each_map = (np.linalg.inv(poses) @ world_from_camera[:, 3])[:, :3], maps.unbind()
    bodies = [node.posed(row_map, eye) for node, row_map, eye in zip(nodes, each_map, eyes, strict=True)]
    return bodies + [
        mapped(node.shadow, row_map.detach()) for node, row_map in zip(nodes, each_map, strict=True)
    ]


def with_body(colours: torch.Tensor, body: torch.Tensor) -> torch.Tensor:
    return torch.where(body[3] > 0, body[:3] / 255, colours)
