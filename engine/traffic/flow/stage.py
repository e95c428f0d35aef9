"""What BehaviorFlow works out once for a scene."""

from hardmile.engine.scene.scene import Scene

from .evidence import gather_evidence
from .segments import cut_segments
from .ways import find_ways


class Stage:
    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.ways = find_ways(scene.lanes, scene.lights)
        self.segments = cut_segments(scene.lanes)
        self.evidence = gather_evidence(scene)
        self.lights = scene.lights.by_lane(len(scene.map.lane_ids))
