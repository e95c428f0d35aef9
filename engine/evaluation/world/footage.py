"""Where cases come from, and the other true pictures that the detector is fitted on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Protocol

import numpy as np

from hardmile.engine.logs import LogEntry
from hardmile.engine.rendering import LayoutSceneRenderer, resized_camera, standard_rig
from hardmile.engine.rendering.figures import Colour
from hardmile.engine.scene.conventions import STEP_S, keyed_rng
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera
from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import HardmileError
from hardmile.engine.town.clips import TRAINING_TOWNS, town_film
from hardmile.engine.world_model.clips import Clip, Shape, logged_clip, logged_script, pictured_steps
from hardmile.engine.world_model.script import Script

from .cases import Request, in_view, request_for
from .rectangles import region

_TOWN_FRAME_STEPS = 2
_PAINTS: tuple[Colour, ...] = (
    (0.8, 0.1, 0.1),
    (0.1, 0.6, 0.2),
    (0.15, 0.25, 0.8),
    (0.85, 0.75, 0.1),
    (0.7, 0.15, 0.7),
    (0.1, 0.7, 0.75),
)
_TRIES = 40  # in one town scene
_SCENE_TRIES = 5  # for one case; odd, so that the cases cover every layout
_DETECTOR_SCENES = 8
_DETECTOR_SPAN = 15 * np.arange(4)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    drive: str
    stage: LayoutSceneRenderer
    request: Request
    frame_s: float
    reference: np.ndarray  # (h, w, 3) the vehicle in another colour
    truths: dict[str, np.ndarray]  # (F, H, W, 3) for each edit whose true video is known


class Footage(Protocol):
    def case(self, number: int, shape: Shape) -> Case | None:
        """None where its scene has no clip left that can be edited."""

    def other_clips(self, height: int, width: int) -> Iterator[Clip]:
        """Without end, and with no picture of any case."""


@dataclass(frozen=True)
class TownFootage:
    """A new scene for each case, seen from any of its drivers."""

    seed: int

    def __post_init__(self) -> None:
        if self.seed >= TRAINING_TOWNS:
            raise HardmileError(f"seed={self.seed} gives a training town; use one under {TRAINING_TOWNS}")

    def case(self, number: int, shape: Shape) -> Case | None:
        rng, span = keyed_rng("world case", self.seed, number), _TOWN_FRAME_STEPS * np.arange(shape.frames)
        for attempt in range(_TRIES * _SCENE_TRIES):
            film = town_film(self.seed, _DETECTOR_SCENES + _SCENE_TRIES * number + attempt // _TRIES)
            script = _any_drivers(film.scene, span, shape.height, shape.width, rng)
            if request := request_for(script, film.stage, film.scene.map, STEP_S * span[-1], number):
                scripts, scene = request.scripts, film.scene
                truths = {edit: film.pictures(scripts[edit])[0] for edit in ("unedited", "moved", "action")}
                paint = _other_paint(_crop(truths["unedited"], request), rng)
                truths["reference"] = film.pictures(script, {script.agents.ids[request.vehicle]: paint})[0]
                reference, frame_s = _crop(truths["reference"], request), STEP_S * _TOWN_FRAME_STEPS
                return Case(scene.id, scene.drive, film.stage, request, frame_s, reference, truths)
        return None

    def other_clips(self, height: int, width: int) -> Iterator[Clip]:
        rng = keyed_rng("detector's clips", self.seed)
        for film in cycle([town_film(self.seed, index) for index in range(_DETECTOR_SCENES)]):
            script = _any_drivers(film.scene, _DETECTOR_SPAN, height, width, rng)
            vehicles = np.flatnonzero(script.agents.categories == Category.VEHICLE).tolist()
            near = np.any([in_view(script, vehicle) for vehicle in vehicles], axis=0)
            if near.any():
                script = script.take(np.flatnonzero(near))
                paints = {
                    id_: tuple(rng.uniform(0.05, 0.9, 3)) for id_ in script.agents.ids if rng.random() < 0.5
                }
                yield Clip(film.scene, film.stage, script, film.pictures(script, paints))


def _any_drivers(scene: Scene, span: np.ndarray, height: int, width: int, rng: np.random.Generator) -> Script:
    """Some driver's view ahead, at those steps after some first one."""
    tracks = scene.tracks
    if span[-1] >= tracks.steps:
        raise HardmileError(f"frames={len(span)} is longer than a town scene; give 100 or fewer")
    steps = rng.integers(tracks.steps - span[-1]) + span
    drivers = np.flatnonzero(tracks.valid[:, steps].all(axis=1) & (tracks.categories == Category.VEHICLE))
    moving = [driver for driver in drivers if tracks.speeds(driver)[steps].any()] or drivers.tolist()
    camera = resized_camera(_ahead(standard_rig().cameras), width, height)
    return logged_script(scene, [camera], steps, rng.choice(moving))


@dataclass(frozen=True)
class LogFootage:
    """The scenes in turn. The cases of one scene share no frame."""

    logs: Sequence[LogEntry]
    seed: int

    def case(self, number: int, shape: Shape) -> Case | None:
        turn, index = divmod(number, len(self.logs))
        scene = self.logs[index].load(for_planning=False)
        return next(islice(self._cases(scene, shape, index), turn, None), None)

    def _cases(self, scene: Scene, shape: Shape, number: int) -> Iterator[Case]:
        (camera, steps), _ = _split(scene)
        stage, small = LayoutSceneRenderer(scene, 1), resized_camera(camera, shape.width, shape.height)
        while len(window := steps[: shape.frames]) == shape.frames:
            seconds, steps = STEP_S * float(window[-1] - window[0]), steps[1:]
            # First without the pictures, which are slow to read and move the camera only a little.
            if not request_for(
                logged_script(scene, [small], window, scene.ego), stage, scene.map, seconds, number
            ):
                continue
            clip = logged_clip(scene, [camera], window, shape.height, shape.width)
            if request := request_for(clip.script, stage, scene.map, seconds, number):
                name, video = f"{scene.id}-{window[0]:04d}", clip.pictures[0]
                crop = _crop(video, request)
                reference = _tinted(crop, _other_paint(crop, keyed_rng("world case", self.seed, name)))
                frame_s = seconds / (shape.frames - 1)
                yield Case(name, scene.drive, stage, request, frame_s, reference, {"unedited": video})
                steps, number = steps[shape.frames - 1 :], number + 1

    def other_clips(self, height: int, width: int) -> Iterator[Clip]:
        rng = keyed_rng("detector's clips", self.seed)
        while True:
            scene = self.logs[rng.integers(len(self.logs))].load(for_planning=False)
            _, (cameras, steps) = _split(scene)
            yield logged_clip(scene, cameras, np.unique(rng.choice(steps, 3)), height, width)


def _split(scene: Scene) -> tuple[tuple[Camera, np.ndarray], tuple[list[Camera], np.ndarray]]:
    """The cases get the camera that looks ahead, and the detector the others, or else its first third."""
    cameras, steps = pictured_steps(scene)
    ahead, cut = _ahead(cameras), len(steps) // 3 + 1
    if others := [camera for camera in cameras if camera is not ahead]:
        return (ahead, steps), (others, steps)
    return (ahead, steps[cut:]), (cameras, steps[:cut])


def _ahead(cameras: Sequence[Camera]) -> Camera:
    return max(cameras, key=lambda camera: camera.ego_from_camera[0, 2])


def _crop(video: np.ndarray, request: Request) -> np.ndarray:
    frame = request.shown[len(request.shown) // 2]
    return video[frame][region(request.scripts["unedited"].rectangles(request.vehicle)[0, frame])]


def _other_paint(crop: np.ndarray, rng: np.random.Generator) -> Colour:
    """One of the half that are least like the vehicle."""
    own = np.median(crop[len(crop) // 2 :], axis=(0, 1)) / 255
    return sorted(_PAINTS, key=lambda paint: -np.linalg.norm(own - paint))[rng.integers(len(_PAINTS) // 2)]


def _tinted(crop: np.ndarray, paint: Colour) -> np.ndarray:
    """Its own shading in that paint."""
    shade = crop.mean(axis=2, keepdims=True) + 1.0
    return (255 * np.array(paint) * np.sqrt(shade / np.percentile(shade, 75))).clip(0, 255).astype(np.uint8)
