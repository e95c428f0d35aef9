"""What a scene's pictures allow of an edit, as far as is known before anything is rendered."""

from collections.abc import Sequence

import numpy as np

from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.sensors import Camera
from hardmile.engine.scene.snapshot import NOW, Snapshot
from hardmile.engine.scene.visibility import in_view
from hardmile.engine.world_model.script import Script, at_steps

from .unit import Refusal, Variant
from .windows import Window

REACH_M = 5.0  # from the recording vehicle's path; coverage has the last word within that
_LIGHT_AHEAD_M = 60.0


class Bounds:
    """Those of a reconstruction."""

    def __init__(self, scene: Scene) -> None:
        assert scene.sensors is not None
        self._scene, steps = scene, [file.step for file in scene.sensors.files]
        pictured = scene.tracks.during(min(steps), max(steps) - min(steps) + 1)
        self._path = rear_axle_from_center(pictured.poses[scene.ego, pictured.valid[scene.ego]])[:, :2]
        lights = zip(scene.lights.lanes.tolist(), scene.lights.states.tolist(), strict=True)
        self._changing = {
            scene.map.lane_ids[lane] for lane, states in lights if len(set(states) - {Light.UNKNOWN}) > 1
        }

    def _apart_m(self, pose: np.ndarray) -> float:
        return float(np.linalg.norm(self._path - pose[:2], axis=1).min(initial=np.inf))

    def holds(self, window: Window) -> bool:
        pose = rear_axle_from_center(self._scene.tracks.poses[window.ego, window.step])
        return self._apart_m(pose) <= REACH_M

    def refusal(self, variant: Variant) -> Refusal | None:
        if (apart_m := self._apart_m(variant.snapshot.world_from_ego)) > REACH_M:
            return Refusal("out_of_bounds", f"the ego is {apart_m:.1f} m from where the pictures were taken")
        if lane := self._changing_light_ahead(variant.snapshot):
            return Refusal("light_not_shown", f"the light of lane {lane} changes during the log")
        return _unseen_swap(variant)

    def _changing_light_ahead(self, snapshot: Snapshot) -> str | None:
        """A reconstruction has one look for each light, which could then contradict the label."""
        lines = snapshot.map.centerlines
        for lane in snapshot.route.lanes.tolist():
            start = lines.points[lines.offsets[lane]]
            name = snapshot.map.lane_ids[lane]
            if name in self._changing and start[0] > 0 and np.hypot(*start[:2]) < _LIGHT_AHEAD_M:
                return name
        return None


class CameraBounds:
    """Those of a world model, which can film from anywhere, but only with those cameras."""

    def __init__(self, cameras: Sequence[Camera]) -> None:
        self._cameras = tuple(cameras)

    def holds(self, window: Window) -> bool:
        return True

    def refusal(self, variant: Variant) -> Refusal | None:
        agents, lights = at_steps(variant.snapshot.agents, variant.snapshot.lights, np.array([NOW]))
        for index in np.flatnonzero(np.isin(agents.ids, variant.edit.named) & agents.valid[:, 0]):
            scripts = (Script((camera,), np.zeros((1, 3)), agents, lights) for camera in self._cameras)
            if not any(script.rectangles(index).any() for script in scripts):
                return Refusal("cause_not_visible", f"{agents.ids[index]} is before none of the cameras")
        return _unseen_swap(variant)


AnyBounds = Bounds | CameraBounds


def _unseen_swap(variant: Variant) -> Refusal | None:
    rollout, window = variant.rollout, variant.seed.window
    present = variant.present_step - window.first_step
    for agent in variant.edit.swapped:
        if agent not in rollout.ids or not in_view(rollout, window.ego, rollout.ids.index(agent), present):
            return Refusal("cause_not_visible", f"{agent}, whose look is swapped, is not in view")
    return None
