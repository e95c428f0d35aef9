"""Videos of the town for the world model: the true pictures of any script, and varied training clips."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from hardmile.engine.rendering import LayoutSceneRenderer, resized_camera, standard_rig
from hardmile.engine.rendering.figures import Colour
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.geometry import center_from_rear_axle, transform
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.world_model.clips import Clip, Shape, logged_script, pick_views
from hardmile.engine.world_model.script import Script, chained, steps_along

from .logs import make_town_scene
from .sensors import Moment, Studio

TRAINING_TOWNS = 1_000_000  # added to the seed, so that the towns of other jobs are new to the weights
LIGHTING = {"The town by day.": (1.0, 1.0, 1.0), "The town at dusk.": (0.72, 0.55, 0.6)}

_CLIPS_PER_SCENE = 8
_FRAME_STEPS = (1, 2, 2, 5, 5)
# In clips this short the camera mostly just turns. Without those, a small model never learns to follow a yaw.
_DRILL_FRAMES = (2, 3)
_STEERED_SHARE = 0.55
_CLEARANCE_M = 3.0
_MOST_COMPANY = 5  # tries for one view, and twice as many for several


class Film:
    def __init__(self, scene: Scene) -> None:
        self.scene, self.stage, self._studio = scene, LayoutSceneRenderer(scene, 1), Studio(scene, 1)

    def pictures(self, script: Script, paints: Mapping[str, Colour] | None = None) -> np.ndarray:
        """(V, F, H, W, 3) uint8. `paints` repaints the agents of those ids."""
        studio = self._studio.restaged(script.agents, script.cameras, paints or {})
        pictures = np.empty((*script.shape, 3), np.uint8)
        for frame, pose in enumerate(script.world_from_ego):
            moment = Moment(studio, frame, pose)
            pictures[:, frame] = [np.asarray(moment.picture(view)) for view in range(len(pictures))]
        return pictures


@lru_cache(maxsize=2)
def town_film(seed: int, index: int) -> Film:
    return Film(make_town_scene(seed, index))


@dataclass(frozen=True)
class TownClips:
    """`Clips` in which the ego and others stray from the log, or the first frame would give the rest away."""

    seed: int

    def __call__(self, number: int, shape: Shape) -> Clip:
        film = town_film(TRAINING_TOWNS + self.seed, number // _CLIPS_PER_SCENE)
        return varied_clip(film, shape, keyed_rng("town clip", self.seed, number, shape))


def varied_clip(film: Film, shape: Shape, rng: np.random.Generator) -> Clip:
    scene, tracks = film.scene, film.scene.tracks
    drill = shape.frames in _DRILL_FRAMES
    steers = drill or rng.random() < _STEERED_SHARE
    stride = min(
        rng.choice(_FRAME_STEPS[:3] if steers else _FRAME_STEPS),
        (tracks.steps - 1) // max(shape.frames - 1, 1),
    )
    steps = rng.integers(tracks.steps - stride * (shape.frames - 1)) + stride * np.arange(shape.frames)
    drivers = np.flatnonzero(tracks.valid[:, steps].all(axis=1) & (tracks.categories == Category.VEHICLE))
    liveliness = np.array([tracks.speeds(agent)[steps].mean() + 0.05 for agent in drivers]) ** 0.5
    ego = scene.ego if rng.random() < 0.4 else rng.choice(drivers, p=liveliness / liveliness.sum())
    cameras = pick_views(standard_rig().cameras, shape.views, rng)
    script = logged_script(scene, [resized_camera(c, shape.width, shape.height) for c in cameras], steps, ego)

    seconds, path = 0.1 * (steps - steps[0]), script.world_from_ego
    agents = script.agents if drill else _with_company(script, scene, seconds, rng)
    if steers:
        pace = rng.uniform(0.0, 1.4) * (rng.random() < (0.35 if drill else 0.8))
        path = _steered(path, pace, rng.normal(0.0, 0.04 if drill else 0.03))
    elif rng.random() < 0.75:
        path = _strayed(path, seconds, rng)
    poses = agents.poses.copy()
    for agent in np.flatnonzero((agents.categories == Category.VEHICLE) & (rng.random(len(agents)) < 0.25)):
        poses[agent] = _strayed(poses[agent], seconds, rng)
    apart_m = np.linalg.norm(poses[..., :2] - center_from_rear_axle(path)[:, :2], axis=2)
    clear = np.flatnonzero(agents.valid.any(axis=1) & ~(agents.valid & (apart_m < _CLEARANCE_M)).any(axis=1))
    agents = replace(agents, poses=poses * agents.valid[..., None]).take(clear)
    script = replace(script, world_from_ego=path, agents=agents)

    paints = {name: tuple(rng.uniform(0.05, 0.9, 3)) for name in agents.ids if rng.random() < 0.7}
    prompt = list(LIGHTING)[rng.random() < 0.1]
    pictures = film.pictures(script, paints)
    if min(LIGHTING[prompt]) < 1:
        pictures = (pictures * np.array(LIGHTING[prompt], np.float32)).astype(np.uint8)
    return Clip(scene, film.stage, script, pictures, prompt)


def _with_company(script: Script, scene: Scene, seconds: np.ndarray, rng: np.random.Generator) -> Tracks:
    """More cars, which drift about near the ego and in view. The log has few that are large in a picture."""
    agents, poses = script.agents, list[np.ndarray]()
    for _ in range(rng.integers(_MOST_COMPANY + 1) * (1 if len(script.cameras) == 1 else 2)):
        facing = script.cameras[rng.integers(len(script.cameras))].ego_from_camera[:2, 2]
        offset = np.append(
            rng.uniform(7.0, 24.0) * facing + rng.uniform(-4.0, 4.0, 2), np.pi * (rng.random() < 0.25)
        )
        own = _strayed(np.array([transform(pose, offset) for pose in script.world_from_ego]), seconds, rng)
        others = np.concatenate([agents.poses, *poses])
        apart_m = np.linalg.norm(others[..., :2] - own[:, :2], axis=2)
        if scene.map.on_road(own[:, :2]).mean() > 0.5 and (apart_m > _CLEARANCE_M).all(axis=0).mean() > 0.7:
            poses.append(own[None])
    count, frames = len(poses), len(seconds)
    return Tracks(
        (*agents.ids, *(f"company-{rng.integers(1000)}-{index}" for index in range(count))),
        np.append(agents.categories, np.full(count, Category.VEHICLE, np.uint8)),
        np.vstack([agents.sizes_m, TYPICAL_SIZE_M[Category.VEHICLE] * rng.uniform(0.88, 1.12, (count, 3))]),
        np.concatenate([agents.poses, *poses]),
        np.concatenate([agents.velocities, np.zeros((count, frames, 2))]),
        np.concatenate([agents.valid, np.ones((count, frames), bool)]),
    )


def _steered(path: np.ndarray, pace: float, turn_rad: float) -> np.ndarray:
    """From the same first pose, with each step scaled and turned."""
    return chained(path[0], pace * steps_along(path) + np.array([0.0, 0.0, turn_rad]))


def _strayed(poses: np.ndarray, seconds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Smoothly ahead of or behind its poses (F, 3), to their side, and turned."""
    reach = np.array([5.0, 1.8, 0.22]) * rng.random(3) ** 0.5
    waves = reach * np.sin(rng.uniform(0.3, 1.5, 3) * seconds[:, None] + rng.uniform(0, 2 * np.pi, 3))
    return np.array([transform(pose, wave) for pose, wave in zip(poses, waves, strict=True)])
