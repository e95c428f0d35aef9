"""The one scene model that every reader, traffic model and renderer shares."""

from dataclasses import dataclass, field
from functools import cached_property

from .lane_graph import LaneGraph
from .road_map import Lights, RoadMap
from .sensors import SensorLog
from .tracks import Tracks


@dataclass(frozen=True, eq=False)
class Scene:
    """A stretch of driving at 10 Hz, in one world frame. Keyframes are at every fifth step from the first."""

    id: str
    dataset: str  # the format that it came from, such as "av2" or "town"
    drive: str  # the recording that it was cut from; scenes of one drive must not straddle a split
    tracks: Tracks
    ego: int  # the track of the recording vehicle, whose box is the standard ego body
    map: RoadMap
    lights: Lights = field(default_factory=Lights)
    sensors: SensorLog | None = None
    split: str = ""

    @cached_property
    def lanes(self) -> LaneGraph:
        return LaneGraph(self.map)

    @property
    def pictured(self) -> bool:
        """Whether it has camera images."""
        log = self.sensors
        return log is not None and not {c.name for c in log.rig.cameras}.isdisjoint(
            f.sensor for f in log.files
        )
