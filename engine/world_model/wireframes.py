"""The pictures that CompoSIA's release was trained on: red wireframes, and a texture behind references."""

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from hardmile.engine.rendering import project_points, resized_camera
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.sensors import Camera

from .script import BOX_EDGES, Script

_CANVAS_PX = (1600, 900)
_LINE_PX = 7  # what OpenCV paints for the release's thickness of 5
_BLACK_AT_M, _RED_PER_M = 122.5, 2.0
_NEAR_M = 0.1
_TEXTURE_MEAN, _TEXTURE_DEVIATION = (138, 124, 97), 32


def draw_wireframes(script: Script) -> np.ndarray:
    """(V, F, H, W, 3) uint8. Every edge shows, hidden or not, and the farther the darker."""
    views, frames, height, width = script.shape
    pictures, agents = np.zeros((*script.shape, 3), np.uint8), script.agents
    for frame in range(frames):
        shown = np.flatnonzero(agents.valid[:, frame])
        poses = transform(invert(script.world_from_ego[frame]), agents.poses[shown, frame])
        points = BOX_EDGES.reshape(-1, 3) * agents.sizes_m[shown, None].astype(float)
        for own, pose in zip(points, poses, strict=True):
            own[:, :2] = transform(pose, own[:, :2])
        for view in range(views):
            red = _lines(resized_camera(script.camera(view, frame), *_CANVAS_PX), points.reshape(-1, 2, 3))
            pictures[view, frame, ..., 0] = red.resize((width, height), Image.Resampling.BOX)
    return pictures


def _lines(camera: Camera, edges: np.ndarray) -> Image.Image:
    """Of edges (N, 2, 3) in the ego's frame."""
    depths = project_points(camera, edges)[..., 2]
    ahead = depths.max(axis=1) > _NEAR_M
    edges, depths = edges[ahead], depths[ahead]
    behind = np.maximum(_NEAR_M - depths, 0)
    shares = behind / np.where(behind > 0, depths[:, ::-1] - depths, 1)
    ends = project_points(camera, edges + shares[..., None] * (edges[:, ::-1] - edges))
    depths = ends[..., 2].mean(axis=1)
    image = Image.new("L", _CANVAS_PX)
    pen = ImageDraw.Draw(image)
    for edge in np.argsort(-depths):
        red = int(np.clip(_RED_PER_M * (_BLACK_AT_M - depths[edge]), 0, 255))
        pen.line(ends[edge, :, :2].ravel().tolist(), red, _LINE_PX)
    return image


def texture(frames: int, height: int, width: int) -> np.ndarray:
    """(F, H, W, 3) uint8: earth-coloured noise, flipped anew in each frame so that it suggests no motion."""
    rng = keyed_rng("backdrop")
    noise = gaussian_filter(rng.normal(size=(height, width)), 1.0)[..., None]
    picture = (_TEXTURE_MEAN + _TEXTURE_DEVIATION * noise / noise.std()).clip(0, 255).astype(np.uint8)
    return np.stack([picture[::down, ::across] for down, across in rng.choice([-1, 1], (frames, 2))])
