"""Times the CPU rasteriser's forward and backward pass, alone or beside OpenSplat's. See docs/scene-graph.md.

The input is 200,000 round Gaussians on a log's accumulated LiDAR, seen by its front camera at keyframe 8,
under an L1 loss. Both sides start from all the Gaussians' raw parameters, and end with their gradients.

The peer is a torch library, built with -O3 from pierotofy/OpenSplat at 15b7e80. It must register these
operators, each a plain call of the function that OpenSplat's `Model::forward` calls on a CPU:

- `opensplat::project(means, scales, quats, viewMat, projMat, fx, fy, cx, cy, height, width) -> Tensor[]`:
  `ProjectGaussiansCPU::apply`, with a global scale of 1
- `opensplat::rasterise(xys, radii, conics, colors, opacity, cov2d, camDepths, height, width, background)
  -> Tensor`: `RasterizeGaussiansCPU::apply`, which brings its own backward pass

The peer's spherical harmonics are left out, and it draws no depth or alpha: both favour it.
"""

import argparse
import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from PIL import Image
from scipy.spatial import KDTree

from hardmile.engine.logs import find_logs
from hardmile.engine.logs.sensor_frames import read_image, read_sweep
from hardmile.engine.rendering import scaled_camera
from hardmile.engine.scene.conventions import POSE_STRIDE
from hardmile.engine.scene.sensors import SensorLog
from hardmile.engine.splatting.capture import lens_of
from hardmile.engine.splatting.frames import moved
from hardmile.engine.splatting.nodes import new_rows
from hardmile.engine.splatting.raster import Lens, rasterise, using_threads, visible
from hardmile.engine.splatting.raster.layout import COLOUR, LOG_SCALE, LOGIT, MEAN, QUATERNION, RGB
from hardmile.engine.splatting.raster.threads import keep_freed_memory

GAUSSIANS = 200_000
CAMERA, KEYFRAME = "CAM_FRONT", 8
NEAREST_M, LARGEST_M, OPACITY = 2.5, 0.5, 0.5
TARGET = 10.0
PEER_COLUMNS = (MEAN, LOG_SCALE, QUATERNION, slice(LOGIT, LOGIT + 1), COLOUR)


@dataclass(frozen=True)
class View:
    camera_from_world: torch.Tensor
    lens: Lens
    image: torch.Tensor  # (3, H, W) from 0 to 1


def gaussians_of(log: SensorLog, origin: np.ndarray) -> torch.Tensor:
    rng, lidar, clouds = np.random.default_rng(0), log.rig.lidars[0], []
    for file in log.files:
        if file.sensor == lidar.name:
            points = read_sweep(file.path, lidar)[:, :3]
            points = points[np.linalg.norm(points, axis=1) > NEAREST_M]
            clouds.append(moved(file.world_from_ego @ lidar.ego_from_lidar, points) - origin)
    means = rng.permutation(np.concatenate(clouds))[:GAUSSIANS]
    scales_m = KDTree(means).query(means, [2, 3, 4])[0].mean(axis=1).clip(1e-3, LARGEST_M)
    rows = new_rows(means, scales_m[:, None], OPACITY, 0.0)
    rows[:, COLOUR] = torch.from_numpy(rng.random((len(rows), 3), np.float32))
    return rows


def view_of(log: SensorLog, origin: np.ndarray, width: int) -> View:
    (logged,) = (camera for camera in log.rig.cameras if camera.name == CAMERA)
    (file,) = (file for file in log.files if (file.sensor, file.step) == (CAMERA, KEYFRAME * POSE_STRIDE))
    camera, world_from_camera = scaled_camera(logged, width), file.world_from_ego @ logged.ego_from_camera
    world_from_camera[:3, 3] -= origin
    image = Image.open(io.BytesIO(read_image(file.path, logged))).resize((camera.width, camera.height))
    return View(
        torch.tensor(np.linalg.inv(world_from_camera), dtype=torch.float32),
        lens_of(camera),
        torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous() / 255,
    )


def our_picture(rows: torch.Tensor, view: View) -> torch.Tensor:
    seen = view.camera_from_world, view.lens
    return rasterise(rows.index_select(0, visible(rows, *seen)), *seen)[RGB]


def peer_picture(parameters: list[torch.Tensor], view: View, in_order: bool = False) -> torch.Tensor:
    """(H, W, 3). The peer reads its strided depths as if they were packed; `in_order` packs them."""
    means, log_scales, quaternions, logits, colours = parameters
    lens, near, far = view.lens, 0.001, 1000.0
    clip_from_camera = torch.tensor(
        [
            [2 * lens.fx / lens.width, 0, 2 * lens.cx / lens.width - 1, 0],
            [0, 2 * lens.fy / lens.height, 2 * lens.cy / lens.height - 1, 0],
            [0, 0, (far + near) / (far - near), -far * near / (far - near)],
            [0, 0, 1, 0],
        ]
    )
    poses, size = (
        (view.camera_from_world, clip_from_camera @ view.camera_from_world),
        (lens.height, lens.width),
    )
    units = quaternions / quaternions.norm(dim=1, keepdim=True)
    centres, radii, conics, spreads, depths = torch.ops.opensplat.project(
        means, log_scales.exp(), units, *poses, lens.fx, lens.fy, lens.cx, lens.cy, *size
    )
    depths = depths.contiguous() if in_order else depths
    return torch.ops.opensplat.rasterise(
        centres, radii, conics, colours, logits.sigmoid(), spreads, depths, *size, torch.zeros(3)
    )


def peer_parameters(rows: torch.Tensor) -> list[torch.Tensor]:
    return [rows[:, columns].detach().contiguous().requires_grad_() for columns in PEER_COLUMNS]


def both_passes(draw: Callable[[], torch.Tensor], target: torch.Tensor, leaves: list[torch.Tensor]) -> None:
    torch.autograd.grad((draw() - target).abs().mean(), leaves)


def median_seconds(works: list[Callable[[], None]], repeats: int) -> list[float]:
    """They take turns, so a change in the machine's load meets all. The first turn is not counted."""
    times = np.empty((repeats + 1, len(works)))
    for turn, number in np.ndindex(times.shape):
        start = time.perf_counter()
        works[number]()
        times[turn, number] = time.perf_counter() - start
    return [median(column) for column in times[1:].T]


def compare(rows: torch.Tensor, view: View, threads: list[int], repeats: int, with_peer: bool) -> None:
    shown = visible(rows, view.camera_from_world, view.lens)
    works = [partial(both_passes, partial(our_picture, rows, view), view.image, [rows])]
    print(f"\n{view.lens.width} x {view.lens.height}: {len(shown):,} of {len(rows):,} Gaussians pass culling")
    if with_peer:
        target, (whole, culled) = (
            view.image.permute(1, 2, 0).contiguous(),
            map(peer_parameters, (rows, rows[shown])),
        )
        works += [
            partial(both_passes, partial(peer_picture, each, view), target, each) for each in (whole, culled)
        ]
        apart = peer_picture(culled, view, in_order=True).permute(2, 0, 1) - our_picture(rows, view)
        print(f"With the peer's depths in order, the pictures differ by {apart.abs().mean():.4f} on average")
    print(
        "\n| Threads | Hardmile | OpenSplat | Ratio | OpenSplat after our culling | Ratio |\n"
        + "|---" * 6
        + "|"
    )
    for count in threads:
        torch.set_num_threads(count)
        with using_threads(count):
            ours, *theirs = median_seconds(works, repeats)
        beside = "".join(f" {seconds * 1e3:.0f} ms | {seconds / ours:.1f}x |" for seconds in theirs)
        print(f"| {count} | {ours * 1e3:.1f} ms |{beside or ' |' * 4}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", help="a nuScenes root")
    parser.add_argument("--scene", default="scene-0916")
    parser.add_argument("--peer", type=Path, help="the built library")
    parser.add_argument("--widths", type=int, nargs="+", default=[400, 800])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--repeats", type=int, default=11)
    options = parser.parse_args()
    log = find_logs(options.logs, scenes=[options.scene]).entries[0].read().sensors
    if log is None or not log.files:
        parser.error(f"{options.scene} has no sensor files in {options.logs}")
    if options.peer:
        torch.ops.load_library(options.peer)
        print(f"Forward plus backward, median of {options.repeats}; the target is {TARGET:.0f}x OpenSplat")
    keep_freed_memory()  # for the whole process, so the peer gains too
    origin = log.files[0].world_from_ego[:3, 3]
    rows = gaussians_of(log, origin).requires_grad_()
    for width in options.widths:
        compare(rows, view_of(log, origin, width), options.threads, options.repeats, bool(options.peer))


if __name__ == "__main__":
    main()
