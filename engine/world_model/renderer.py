"""Camera frames of any rollout, from a world model in this process or behind a proxy. It needs no torch."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from PIL import Image

from hardmile.engine.rendering import LayoutSceneRenderer, resized_camera, rig_for, scaled_camera
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S
from hardmile.engine.scene.geometry import rear_axle_from_center, wrap_angle
from hardmile.engine.scene.road_map import Lights
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera, CameraFrame, SensorFrames
from hardmile.engine.scene.tracks import Tracks
from hardmile.engine.storage import BadInput, HardmileError

from .clips import logged_clip, pictured_steps
from .controls import Controls, hole_over
from .conventions import Conventions, Sampling
from .loading import layout_and_cue, usable_cameras
from .script import Script, at_steps

_SAME_M, _SAME_RAD = 0.05, 0.005  # two or three pixels of 512, at 10 m
_JPEG_QUALITY = 95


class VideoModel(Protocol):
    @property
    def conventions(self) -> Conventions: ...

    def generate(self, controls: Controls, key: object, sampling: Sampling) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Take:
    """T steps of a rollout in the world frame. They end at the last to be shown, so no future leaks in."""

    world_from_ego: np.ndarray  # (T, 3) the rear axle's pose
    agents: Tracks  # without the ego
    lights: Lights
    first_step: int | None = None  # in the scene; given only where the ego is the recording vehicle
    looks: Mapping[str, np.ndarray | None] = field(default_factory=dict)  # new ones, with any reference image
    least_span: int = 0  # steps from its anchor to its end

    @classmethod
    def through(cls, agents: Tracks, lights: Lights, world_from_ego: np.ndarray, steps: np.ndarray) -> Self:
        """From states at those steps alone, which rise from 0."""
        place = np.interp(np.arange(steps[-1] + 1), steps, np.arange(len(steps)))
        before, after = np.floor(place).astype(int), np.ceil(place).astype(int)

        def between(poses: np.ndarray) -> np.ndarray:
            change = poses[..., after, :] - poses[..., before, :]
            change[..., 2] = wrap_angle(change[..., 2])
            return poses[..., before, :] + (place - before)[:, None] * change

        held, lights = at_steps(agents, lights, before)
        valid = held.valid & agents.valid[:, after]
        moving = replace(held, poses=between(agents.poses) * valid[..., None], valid=valid)
        return cls(between(world_from_ego), moving, lights)


@dataclass(frozen=True, eq=False)
class Filmed(SensorFrames):
    anchor_step: int = -1  # the scene's step whose pictures the video went on from


@dataclass(frozen=True, eq=False)
class WorldRenderer:
    model: VideoModel
    width: int = 400  # pixels along each picture's longer side
    seed: int = 0
    prompt: str | None = None
    sampling: Sampling = field(default_factory=Sampling)

    def cameras(self, scene: Scene) -> list[Camera]:
        """Those that it renders, at the rig's own size."""
        cameras = pictured_steps(scene)[0] if scene.pictured else list(rig_for(scene).cameras)
        if not (usable := usable_cameras(self.model.conventions, cameras)):
            raise BadInput(scene.id, "has no camera that looks ahead, which these weights need", "no_sensor")
        return usable

    def open(self, scene: Scene) -> "WorldSceneRenderer":
        return WorldSceneRenderer(self, scene)


class WorldSceneRenderer:
    def __init__(self, renderer: WorldRenderer, scene: Scene) -> None:
        self._renderer, self._scene, self._own = renderer, scene, renderer.model.conventions
        self._cameras, self._stage = renderer.cameras(scene), LayoutSceneRenderer(scene, 1)
        self._pictured = set(pictured_steps(scene)[1].tolist()) if scene.pictured else set()

    def render(
        self, agents: Tracks, lights: Lights, world_from_ego: np.ndarray, times_s: Sequence[float]
    ) -> SensorFrames:
        """Each chunk is a video of its own, without an anchor. `film` takes a whole rollout."""
        steps = np.rint((np.array(times_s) - times_s[0]) / STEP_S).astype(int)
        if (np.diff(steps) < 1).any():
            raise HardmileError(f"frames must be in order and {STEP_S} s or more apart, not at {times_s}")
        key = hashlib.sha256(world_from_ego.tobytes() + agents.poses.tobytes()).hexdigest()
        return self.film(Take.through(agents, lights, world_from_ego, steps), steps, times_s, key)

    def film(self, take: Take, shown: np.ndarray, times_s: Sequence[float], key: str) -> Filmed:
        """The frames at the take's `shown` steps, in order of time and then of the rig."""
        own, last = self._own, int(shown[-1])
        anchor = self._anchor(take, int(shown[0]))
        first = min(max(last - HISTORY_STEPS, 0), int(shown[0])) if anchor is None else anchor
        steps = np.unique([first, *shown, *range(last, first, -own.frame_steps)])
        cameras = tuple(resized_camera(camera, own.width, own.height) for camera in self._cameras)
        script = Script(cameras, take.world_from_ego[steps], *at_steps(take.agents, take.lights, steps))
        start, anchor_step = Controls(script), -1
        if anchor is not None and take.first_step is not None:
            start = self._from_the_log(script, take, anchor_step := take.first_step + anchor)
        video = self._video(start, take, key)
        frames = (
            self._frame(camera, video[view, frame], float(time_s))
            for frame, time_s in zip(np.searchsorted(steps, shown), times_s, strict=True)
            for view, camera in enumerate(self._cameras)
        )
        return Filmed(tuple(frames), anchor_step=anchor_step)

    def _anchor(self, take: Take, first_shown: int) -> int | None:
        """The last pictured step with the ego as logged. It is never shown, being a copy of the log."""
        # Without holes only unedited scenes could be anchored, and their look would give them away.
        if take.first_step is None or not self._own.inpaints:
            return None
        log = self._scene.tracks.poses[self._scene.ego]
        for step in reversed(range(min(first_shown, take.agents.steps - take.least_span))):
            if (logged := take.first_step + step) in self._pictured and same_poses(
                rear_axle_from_center(log[logged]), take.world_from_ego[step]
            ):
                return step
        return None

    def _from_the_log(self, script: Script, take: Take, step: int) -> Controls:
        """Starts from that step's pictures, with a hole wherever they would contradict the script."""
        clip = logged_clip(self._scene, self._cameras, np.array([step]), *script.shape[2:])
        mounts = script.ego_from_camera.copy()
        mounts[:, :1] = clip.script.ego_from_camera
        script = replace(script, logged_mounts=mounts)
        kept = as_logged(script.agents, clip.script.agents) - take.looks.keys()
        holes = (
            hole_over(each, (agent for agent, name in enumerate(each.agents.ids) if name not in kept))
            for each in (script, clip.script)
        )
        return Controls(script, anchor=clip.pictures[:, 0], hole=np.logical_or(*holes))

    def _video(self, start: Controls, take: Take, key: str) -> np.ndarray:
        """(V, F, H, W, 3). Each pass after the first goes on from the last frame of the one before."""
        renderer, frames, stride = self._renderer, start.script.shape[1], max(self._own.frames - 1, 1)
        looks = ((agent, take.looks.get(name)) for agent, name in enumerate(take.agents.ids))
        references = {agent: image for agent, image in looks if image is not None}
        video = np.empty((*start.script.shape, 3), np.uint8)
        for first in range(0, max(frames - 1, 1), stride):
            span = np.arange(first, min(first + stride + 1, frames))
            script = start.script.take(span)
            layout, cue = layout_and_cue(self._own, self._stage, script, references)
            anchor, hole = (video[:, first].copy(), None) if first else (start.anchor, start.hole)
            controls = Controls(script, renderer.prompt, layout, cue, anchor, hole)
            made = renderer.model.generate(controls, (renderer.seed, key, first), renderer.sampling)
            video[:, span[bool(first) :]] = made[:, bool(first) :]
        return video

    def _frame(self, camera: Camera, picture: np.ndarray, time_s: float) -> CameraFrame:
        camera = scaled_camera(camera, self._renderer.width)
        image = Image.fromarray(picture).resize((camera.width, camera.height), Image.Resampling.BICUBIC)
        image.save(file := io.BytesIO(), "JPEG", quality=_JPEG_QUALITY)
        return CameraFrame(camera, time_s, file.getvalue())


def same_poses(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.hypot(*(one - other)[:2]) <= _SAME_M and abs(wrap_angle(one[2] - other[2])) <= _SAME_RAD)


def as_logged(agents: Tracks, log: Tracks) -> set[str]:
    """Those that are in the same place in the first step of both."""
    poses = {name: log.poses[agent, 0] for agent, name in enumerate(log.ids) if log.valid[agent, 0]}
    return {
        name
        for agent, name in enumerate(agents.ids)
        if agents.valid[agent, 0] and name in poses and same_poses(agents.poses[agent, 0], poses[name])
    }
