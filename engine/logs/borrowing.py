"""A log with no lane map takes that of the same scene in another source."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from hardmile.engine.scene.geometry import rear_axle_from_center
from hardmile.engine.scene.scene import Scene

from .entry import LogEntry
from .limits import Defect

_SAME_FRAME_WITHIN_M = 2.0
_LEAST_ON_LANES = 0.6


@dataclass(frozen=True, slots=True)
class BorrowingEntry(LogEntry):
    own: LogEntry
    lender: LogEntry

    def read(self) -> Scene:
        scene = self.own.read()
        if scene.map.lane_ids:
            return scene
        lent = self.lender.load()
        road_map = lent.map.transformed(_own_from_lent(scene, lent))
        on_lanes = road_map.outlines.covers(_ego_poses(scene)).mean()
        if on_lanes < _LEAST_ON_LANES:
            raise Defect(
                f"the ego is on the lanes borrowed from {self.lender.file} for only {on_lanes:.0%} of "
                "the log; maps= must hold the same scene, with the same start",
                "no_lane_map",
            )
        return replace(scene, map=self.own.complete_borrowed(road_map, scene), lights=lent.lights)

    def stamps(self) -> Iterable[str]:
        return [self.own.fingerprint(), self.lender.fingerprint()]


def _ego_poses(scene: Scene) -> np.ndarray:
    return rear_axle_from_center(scene.tracks.poses[scene.ego, scene.tracks.valid[scene.ego]])


def _own_from_lent(scene: Scene, lent: Scene) -> np.ndarray:
    """Converters keep the axes, and either keep the origin too or move it to where the ego starts."""
    own_start, lent_start = _ego_poses(scene)[0, :2], _ego_poses(lent)[0, :2]
    if np.hypot(*(own_start - lent_start)) < _SAME_FRAME_WITHIN_M:
        return np.zeros(3)
    # The origin is exact, whereas the lender's first pose has been smoothed.
    moved_to_origin = np.hypot(*lent_start) < _SAME_FRAME_WITHIN_M
    return np.append(own_start if moved_to_origin else own_start - lent_start, 0.0)
