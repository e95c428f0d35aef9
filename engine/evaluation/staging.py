"""U-turn cases on generated maps. Their own traffic is hardly ever in place for one, so a driver is added."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import HISTORY_STEPS, STEP_S, keyed_rng
from hardmile.engine.scene.paths import pose_beside, project, project_poses
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import TYPICAL_SIZE_M, Category, Tracks
from hardmile.engine.traffic.routes import U_TURN_RAD

from .feasibility import Case, Feasibility
from .present import Present, case_steps

U_TURNS = (MetaAction.U_TURN_LEFT, MetaAction.U_TURN_RIGHT)

_DRIVER = "evaluation-driver"
_SPEED_MPS = (5.0, 9.0)
_SHORT_OF_LINE_M = (12.0, 22.0)
_APPROACH_M = 60.0
_IN_LANE_M = 2.0


def staged_u_turns(scene: Scene, actions: Collection[MetaAction]) -> list[Case]:
    """One case for each U-turn lane, at the first present at which it is feasible."""
    cases = []
    for lane in np.flatnonzero(scene.map.in_intersection & (np.abs(scene.lanes.turns_rad) >= U_TURN_RAD)):
        action = U_TURNS[scene.lanes.turns_rad[lane] < 0]
        for step in case_steps(scene) if action in actions else ():
            present = Present(_with_driver(scene, int(lane), step), step)
            if case := Feasibility(present).case(present.log.ids.index(_DRIVER), action):
                cases.append(case)
                break
    return cases


def _with_driver(scene: Scene, lane: int, step: int) -> Scene:
    """The driver takes the place of the others on the approach, bar the ego. The lights stay as they are."""
    lanes, tracks, rng = scene.lanes, scene.tracks, keyed_rng("u-turn", scene.id, lane)
    speed, path = rng.uniform(*_SPEED_MPS), lanes.chain_path(lanes.extend_back([lane], _APPROACH_M))
    line_m = project(path, *lanes.paths[lane][0, :2])[0]
    along_m, left_m, _ = project_poses(path, tracks.poses[:, step]).T
    kept = ~((line_m - _APPROACH_M < along_m) & (along_m < line_m) & (abs(left_m) < _IN_LANE_M))
    kept[scene.ego] = True
    others = tracks.take(np.flatnonzero(kept))

    steps = np.arange(tracks.steps)
    valid = (step - HISTORY_STEPS <= steps) & (steps <= step)
    arcs_m = line_m - rng.uniform(*_SHORT_OF_LINE_M) + speed * STEP_S * (steps[valid] - step)
    poses, velocities = np.zeros((tracks.steps, 3)), np.zeros((tracks.steps, 2))
    poses[valid] = [pose_beside(path, arc_m) for arc_m in arcs_m]
    velocities[valid] = speed * np.column_stack([np.cos(poses[valid, 2]), np.sin(poses[valid, 2])])
    staged = Tracks(
        (*others.ids, _DRIVER),
        np.append(others.categories, np.uint8(Category.VEHICLE)),
        np.vstack([others.sizes_m, TYPICAL_SIZE_M[Category.VEHICLE]]),
        np.concatenate([others.poses, poses[None]]),
        np.concatenate([others.velocities, velocities[None]]),
        np.vstack([others.valid, valid]),
    )
    ego = others.ids.index(tracks.ids[scene.ego])
    return replace(scene, tracks=staged, ego=ego, lights=scene.lights.during(0, step + 1))
