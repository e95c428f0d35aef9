"""Training clips: cut from a log with cameras, and made into select-and-repaint pairs."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from hardmile.engine.logs import LogEntry, read_sensor_frames
from hardmile.engine.logs.files import decoding
from hardmile.engine.rendering import LayoutSceneRenderer, resized_camera
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, CameraFrame
from hardmile.engine.storage import BadInput

from .controls import Controls, Layout, draw_layout, hole_over, paste_references
from .script import Script, at_steps

_MOST_REPAINTED = 3
_ANYWHERE_SHARE = 0.4  # of first frames, whose hole has a rectangle at random too
_LEAST_REPAINTED_SHARE = 0.002  # of a picture
_MAP_SHARE = 0.75  # of layouts; the rest have boxes alone, as the paper's do


@dataclass(frozen=True)
class Shape:
    views: int
    frames: int
    height: int
    width: int


@dataclass(frozen=True, eq=False)
class Clip:
    scene: Scene
    stage: LayoutSceneRenderer  # of its map
    script: Script
    pictures: np.ndarray  # (V, F, H, W, 3) uint8
    prompt: str | None = None


Clips = Callable[[int, Shape], Clip]  # the same number always gives the same clip


@dataclass(frozen=True, eq=False)
class Pair:
    """A video, and every control that would ask for it."""

    pictures: np.ndarray
    controls: Controls
    boxes: np.ndarray  # (V, F, H, W) bool


def training_pair(clip: Clip, rng: np.random.Generator) -> Pair:
    script = clip.script
    layout = draw_layout(clip.stage, script, bool(rng.random() < _MAP_SHARE))
    references = _select(clip, layout, rng)
    cue = paste_references(script, layout, references)
    hole = hole_over(script, references)
    for own in hole:
        if rng.random() < _ANYWHERE_SHARE:  # as over a vehicle that an edit removes
            middle, half = rng.uniform((0.4, 0.0), (0.8, 1.0)), rng.uniform(0.03, (0.25, 0.2))
            (top, left), (bottom, right) = (
                np.array([middle - half, middle + half]).clip(0) * own.shape
            ).astype(int)
            own[top:bottom, left:right] = True
    controls = Controls(script, clip.prompt, layout.pictures, cue, clip.pictures[:, 0], hole)
    return Pair(clip.pictures, controls, layout.agents >= 0)


def _select(clip: Clip, layout: Layout, rng: np.random.Generator) -> dict[int, np.ndarray]:
    """A few agents, each cropped from one of the pictures that show it well."""
    views, frames, height, width = clip.script.shape
    bins = len(clip.script.agents) + 1
    areas = np.array(
        [np.bincount(each + 1, minlength=bins) for each in layout.agents.reshape(views * frames, -1)]
    )
    areas = areas[:, 1:].T
    candidates = np.flatnonzero(areas.max(axis=1) >= _LEAST_REPAINTED_SHARE * height * width)
    # The larger an agent, the sooner it is drawn.
    order = np.argsort(rng.exponential(size=len(candidates)) / np.sqrt(areas[candidates].sum(axis=1)))
    references = {}
    for agent in candidates[order][: rng.integers(1, _MOST_REPAINTED + 1)].tolist():
        rectangles = clip.script.rectangles(agent).reshape(-1, 4)
        whole = (rectangles[:, 0] > 0) & (rectangles[:, 2] < width)
        shown = areas[agent] * rectangles.any(axis=1) * np.where(whole, 1.0, 0.05)
        if shown.any():
            picture = rng.choice(np.flatnonzero(3 * shown >= shown.max()))
            left, top, right, bottom = rectangles[picture]
            references[agent] = clip.pictures[divmod(picture, frames)][top:bottom, left:right]
    return references


def pick_views(cameras: Sequence[Camera], count: int, rng: np.random.Generator) -> list[Camera]:
    """A lone view is the one that looks ahead half of the time, as planners read that most."""
    if count == 1 and rng.random() < 0.5:
        return [max(cameras, key=lambda camera: camera.ego_from_camera[0, 2])]
    return [cameras[view] for view in np.sort(rng.permutation(len(cameras))[:count])]


def pictured_steps(scene: Scene) -> tuple[list[Camera], np.ndarray]:
    """The cameras that took pictures, and the steps at which all of them did."""
    if scene.sensors is None or not scene.pictured:
        raise BadInput(scene.id, "has no camera images", "no_sensor")
    steps = {
        c: {f.step for f in scene.sensors.files if f.sensor == c.name} for c in scene.sensors.rig.cameras
    }
    steps = {camera: own for camera, own in steps.items() if own}
    return list(steps), np.array(sorted(set.intersection(*steps.values())), int)


def logged_script(scene: Scene, cameras: Sequence[Camera], steps: np.ndarray, ego: int) -> Script:
    others = scene.tracks.take([agent for agent in range(len(scene.tracks)) if agent != ego])
    path = rear_axle_from_center(scene.tracks.poses[ego, steps])
    return Script(tuple(cameras), path, *at_steps(others, scene.lights, steps))


def logged_clip(scene: Scene, cameras: Sequence[Camera], steps: np.ndarray, height: int, width: int) -> Clip:
    logged = read_sensor_frames(scene, steps.tolist(), int(steps[0]), [c.name for c in cameras]).cameras
    by_view = [logged[view :: len(cameras)] for view in range(len(cameras))]
    script = replace(
        logged_script(scene, [resized_camera(c, width, height) for c in cameras], steps, scene.ego),
        logged_mounts=np.array([[frame.camera.ego_from_camera for frame in view] for view in by_view]),
    )
    pictures = np.array([[_resized(scene, frame, width, height) for frame in view] for view in by_view])
    return Clip(scene, LayoutSceneRenderer(scene, 1), script, pictures)


def _resized(scene: Scene, frame: CameraFrame, width: int, height: int) -> np.ndarray:
    with decoding(scene.id), Image.open(io.BytesIO(frame.image)) as image:
        image.draft("RGB", (2 * width, 2 * height))
        return np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC))


@dataclass(frozen=True)
class LogClips:
    """`Clips` at the logs' own picture rate, with fewer views or frames where a log has no more."""

    logs: Sequence[LogEntry]
    seed: int
    part: tuple[float, float] = (0.0, 1.0)  # of each log's length

    def __call__(self, number: int, shape: Shape) -> Clip:
        rng = keyed_rng("log clip", self.seed, number, shape)
        scene = self.logs[rng.integers(len(self.logs))].load(for_planning=False)
        cameras, steps = pictured_steps(scene)
        first, stop = (int(share * len(steps)) for share in self.part)
        steps = steps[first : max(stop, first + 1)]
        steps = steps[rng.integers(max(len(steps) - shape.frames, 0) + 1) :][: shape.frames]
        return logged_clip(scene, pick_views(cameras, shape.views, rng), steps, shape.height, shape.width)
