"""A mined window as an editor sees it: distances along the ego's way, and who is where."""

from functools import cached_property

import numpy as np

from hardmile.engine.scene.conventions import HISTORY_STEPS, SNAPSHOT_STEPS, STEP_S
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.paths import make_path, pose_beside, project, project_poses
from hardmile.engine.scene.route import Route
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Category

from .unit import Seed
from .windows import driven_route, past_speed_mps, poses_from

FIRST_FRAME_S = -HISTORY_STEPS * STEP_S  # the one time at which an agent may enter or exit in plain view
ROLES = ("ego", "culprit", "lead", "left", "right", "parked")

_WAY_STEP_M = 2.0
_REJOIN_M = 6.0
_REACH_M = 60.0
_PARKED_MPS = 0.3


def way_ahead(poses: np.ndarray, route: Route) -> np.ndarray:
    """A smooth path through a vehicle's poses (N, 3), carried on beside the route's centreline."""
    kept = [poses[0, :2] - _REJOIN_M * np.array([np.cos(poses[0, 2]), np.sin(poses[0, 2])]), poses[0, :2]]
    last_x, last_y = poses[0, :2]
    for x, y, heading in poses[:, :3].tolist():
        # Forward steps only, so that a standing vehicle's jitter adds nothing.
        if (x - last_x) * np.cos(heading) + (y - last_y) * np.sin(heading) >= _WAY_STEP_M:
            kept.append(np.array([x, y]))
            last_x, last_y = x, y
    s, offset_m = project(route.path, float(last_x), float(last_y))
    rest = route.path[route.path[:, 3] > s + _REJOIN_M] if abs(offset_m) < 2 * _REJOIN_M else route.path[:0]
    beside = rest[:, :2] + offset_m * np.column_stack([-np.sin(rest[:, 2]), np.cos(rest[:, 2])])
    return make_path(np.vstack([kept, beside]), smoothing_passes=4)


class Surroundings:
    """Distances count along the ego's logged way from its centre at the present; left is positive."""

    def __init__(self, scene: Scene, seed: Seed) -> None:
        self.scene, self.seed = scene, seed
        tracks, window = scene.tracks, seed.window
        route = driven_route(scene, tracks, window.ego, window.step)
        assert route is not None, "mined windows are on a lane"
        self.route = route
        self.log = tracks.during(window.first_step, SNAPSHOT_STEPS)
        self.ego_id = tracks.ids[window.ego]
        self.speed_mps = past_speed_mps(tracks, window.ego, window.step)
        self.way = way_ahead(poses_from(tracks, window.ego, window.first_step), route)
        self.now_m = project(self.way, *self.log.poses[window.ego, HISTORY_STEPS, :2])[0]

    def locate(self, poses: np.ndarray) -> np.ndarray:
        """(N, 3): metres ahead, metres to the left and relative heading of world poses (N, 3)."""
        return project_poses(self.way, poses) - np.array([self.now_m, 0.0, 0.0])

    def pose_at(self, ahead_m: float, left_m: float = 0.0) -> np.ndarray:
        return pose_beside(self.way, self.now_m + ahead_m, left_m)

    def lane_pose(self, ahead_m: float, left_m: float = 0.0, oncoming: bool = False) -> np.ndarray | None:
        """The nearest pose on a lane's centreline, if a lane of that direction passes there."""
        pose = self.pose_at(ahead_m, left_m) + np.array([0.0, 0.0, np.pi * oncoming])
        lanes = self.scene.lanes.lanes_at(pose, within_m=1.5, within_rad=0.4)
        if not lanes:
            return None
        path = self.scene.lanes.paths[lanes[0]]
        return pose_beside(path, project(path, pose[0], pose[1])[0])

    def starting_within(self, lanes: np.ndarray, reach_m: float) -> list[int]:
        """Those lanes whose start is ahead of the ego, and no further than that."""
        starts = np.array([self.scene.lanes.paths[lane][0, :3] for lane in lanes]).reshape(-1, 3)
        ahead_m = self.locate(starts)[:, 0]
        return lanes[(ahead_m > 0) & (ahead_m < reach_m)].tolist()

    @cached_property
    def _located(self) -> np.ndarray:
        return self.locate(self.log.poses[:, HISTORY_STEPS])

    def vehicles(
        self, ahead_m: tuple[float, float], left_m: tuple[float, float], moving: bool | None
    ) -> list[str]:
        """Vehicles that face the ego's way within those ranges, nearest first."""
        log, (ahead, left, heading) = self.log, self._located.T
        matches = (log.categories == Category.VEHICLE) & log.valid[:, : HISTORY_STEPS + 1].all(axis=1)
        matches &= (ahead_m[0] < ahead) & (ahead < ahead_m[1]) & (left_m[0] < left) & (left < left_m[1])
        matches &= np.abs(wrap_angle(heading)) < 0.6
        if moving is not None:
            speeds = np.hypot(*log.velocities[:, HISTORY_STEPS].T)
            matches &= speeds > 2.0 if moving else speeds < _PARKED_MPS
        matches[self.seed.window.ego] = False
        return [log.ids[agent] for agent in sorted(np.flatnonzero(matches), key=lambda agent: ahead[agent])]

    def in_the_way(self, path: np.ndarray, from_m: float, to_m: float) -> list[str]:
        """Other vehicles and cyclists on a stretch of a path, at the first frame or at the present."""
        log, steps = self.log, [0, HISTORY_STEPS]
        along, left, _ = project_poses(path, log.poses[:, steps].reshape(-1, 3)).reshape(-1, 2, 3).T
        on_it = (log.valid[:, steps].T & (from_m < along) & (along < to_m) & (np.abs(left) < 1.9)).any(axis=0)
        on_it &= (log.categories == Category.VEHICLE) | (log.categories == Category.BICYCLE)
        on_it[self.seed.window.ego] = False
        return [log.ids[agent] for agent in np.flatnonzero(on_it)]

    def place_of(self, agent: str) -> tuple[float, float]:
        """How far ahead an agent is at the window's present, and its speed."""
        index = self.log.ids.index(agent)
        return float(self._located[index, 0]), float(self.log.speeds(index)[HISTORY_STEPS])

    def in_role(self, role: str) -> str | None:
        """The id of the agent in one of ROLES, if there is one."""
        if role == "ego":
            return self.ego_id
        if role == "culprit":
            return self.seed.diagnosis.agent or None
        ahead_m = (4.0, _REACH_M)
        if role == "parked":
            found = self.vehicles(ahead_m, (-5.5, 5.5), moving=False)
            found = [
                agent for agent in found if agent not in self.vehicles(ahead_m, (-1.8, 1.8), moving=False)
            ]
        elif role == "lead":
            found = self.vehicles(ahead_m, (-1.5, 1.5), moving=None)
        else:
            found = self.vehicles(ahead_m, (2.2, 5.2) if role == "left" else (-5.2, -2.2), moving=True)
        return next(iter(found), None)

    @cached_property
    def crossings(self) -> list[tuple[int, float, float]]:
        """Junction lanes that meet the ego's way: the lane, how far along it, and how far ahead."""
        lanes, found = self.scene.lanes, []
        near = self.scene.map.centerlines.near(self.pose_at(_REACH_M / 2), _REACH_M / 2 + 5.0)
        own = set(self.route.corridor.tolist())
        for lane in near[(lanes.map.in_intersection & lanes.map.for_vehicles)[near]].tolist():
            if lane in own or own.intersection(lanes.predecessors[lane]):
                continue
            ahead, left, _ = self.locate(lanes.paths[lane]).T
            meets = np.flatnonzero((np.abs(left) < 1.0) & (ahead > 6.0) & (ahead < _REACH_M))
            if len(meets):
                found.append((lane, float(lanes.paths[lane][meets[0], 3]), float(ahead[meets[0]])))
        return found
