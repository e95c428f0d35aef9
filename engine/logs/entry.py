"""A scene that has been found but not read."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field

from hardmile.engine.scene.conventions import SNAPSHOT_STEPS, STEP_S
from hardmile.engine.scene.road_map import RoadMap
from hardmile.engine.scene.scene import Scene
from hardmile.engine.storage import BadInput, Folder

from .files import blaming
from .limits import Defect
from .motion import check_poses


@dataclass(frozen=True, slots=True)
class LogEntry(ABC):
    """Small and picklable, so the driver lists entries and workers load them."""

    scene_id: str
    file: str  # a path, or a URI without its credentials
    split: str  # "train", "val" or "test"; empty when the source does not say
    # Never read: once it is unpickled, a worker can open `file` with the credentials that were in its URI.
    access: Folder | None = field(default=None, kw_only=True, compare=False, repr=False)

    def load(self, for_planning: bool = True) -> Scene:
        """Raises BadInput for anything wrong with the input, and lets faults of the machine pass.

        Only planning needs lanes and a future.
        """
        with blaming(self.file):
            scene = self.read()
            check_poses(scene.tracks.ids, scene.tracks.poses, scene.tracks.valid)
            steps = int(scene.tracks.valid[scene.ego].sum())
            if for_planning and steps < SNAPSHOT_STEPS:
                raise Defect(
                    f"has no future: the ego is logged for {steps * STEP_S:.1f} s and a window needs "
                    f"{SNAPSHOT_STEPS * STEP_S:.1f} s (test splits withhold the future)",
                    "no_future",
                )
            if for_planning and not scene.map.lane_ids:
                raise Defect(
                    f"has no lane map ({self.why_no_lanes()}); "
                    "add it, or pass maps=PATH to borrow that of the same scene in another source",
                    "no_lane_map",
                )
            return scene

    def fingerprint(self) -> str:
        """Changes with the input's content, but not with its place or dates. Raises only for a fault."""
        return hashlib.sha256("\n".join(self.stamps()).encode()).hexdigest()[:32]

    @abstractmethod
    def read(self) -> Scene:
        """The scene before the checks of `load`. Its map has no lanes if the log has none."""

    @abstractmethod
    def stamps(self) -> Iterable[str]:
        """One for each input that the scene depends on."""

    def why_no_lanes(self) -> str:
        return "its map holds no lanes"

    def lacks_lanes(self) -> bool:
        """Whether it is known, without reading the scene, that it has no lane map."""
        return False

    def complete_borrowed(self, road_map: RoadMap, scene: Scene) -> RoadMap:
        """Improves a borrowed map with what the log itself knows of the road."""
        return road_map


@dataclass(frozen=True, slots=True)
class BrokenEntry(LogEntry):
    """An input whose defect showed while it was listed."""

    cause: str
    reason: str
    stamp: str

    def read(self) -> Scene:
        raise BadInput(self.file, self.cause, self.reason)

    def stamps(self) -> Iterable[str]:
        return [self.reason, self.stamp]
