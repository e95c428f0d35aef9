"""Planners that need no weights."""

from collections.abc import Sequence

import numpy as np

from hardmile.engine.scene.conventions import PLAN_POSES, POSE_STRIDE, STEP_S
from hardmile.engine.scene.observation import Observation
from hardmile.engine.scene.road_map import Light
from hardmile.engine.scene.snapshot import scoring_road
from hardmile.engine.scoring import plan_pdm_closed


class _VectorPlanner:
    frame = "ego"
    step_s = POSE_STRIDE * STEP_S
    horizon_s = PLAN_POSES * step_s
    sensors = ()


class ConstantVelocity(_VectorPlanner):
    """Straight ahead at the present speed, like NAVSIM's baseline of that name."""

    def plan(self, observations: Sequence[Observation]) -> np.ndarray:
        speeds_mps = [np.hypot(*observation.ego[3:5]) for observation in observations]
        plans = np.zeros((len(observations), PLAN_POSES, 3))
        plans[..., 0] = np.outer(speeds_mps, np.arange(1, PLAN_POSES + 1) * self.step_s)
        return plans


class PdmClosed(_VectorPlanner):
    """The scorer's rule-based reference, planning from what it can observe."""

    def plan(self, observations: Sequence[Observation]) -> np.ndarray:
        return np.array([self._plan(observation) for observation in observations])

    def _plan(self, observation: Observation) -> np.ndarray:
        agents, lights = observation.agents, observation.lights
        present = agents.valid[:, -1]
        poses = plan_pdm_closed(
            ego=observation.ego,
            boxes=np.column_stack([agents.poses[present, -1], agents.sizes_m[present, :2]]),
            velocities=agents.velocities[present, -1],
            types=agents.categories[present],
            red_lanes=lights.lanes[lights.states[:, -1] == Light.RED],
            **scoring_road(observation.map, observation.route),
        )
        return poses[POSE_STRIDE::POSE_STRIDE]
