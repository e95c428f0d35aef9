"""A road network while it is being drawn, and once it has been placed in the world."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import shapely

from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.geometry import shift_forward, transform
from hardmile.engine.scene.road_map import Lane, Light, Lights, RoadMap

_SIMPLIFY_M = 0.02
_WALK_M = 44  # as far as a pedestrian gets in one log


@dataclass(frozen=True)
class Signal:
    """One lane's repeating light program."""

    green_from_s: float
    green_s: float
    yellow_s: float
    cycle_s: float

    def states(self, steps: int) -> np.ndarray:
        phase_s = (np.arange(steps) * STEP_S - self.green_from_s) % self.cycle_s
        lit = [phase_s < self.green_s, phase_s < self.green_s + self.yellow_s]
        return np.select(lit, [Light.GREEN, Light.YELLOW], Light.RED).astype(np.uint8)


@dataclass(frozen=True, eq=False)
class Town:
    """A finished map, and the places on it that a map does not record."""

    map: RoadMap
    signals: dict[int, Signal]  # by lane
    parking_spots: np.ndarray  # (N, 3) poses
    pavement_spots: np.ndarray  # (N, 3) poses from which a pedestrian can walk straight on
    approaches: list[int]  # lanes that end where the layout's main feature starts
    left_hand: bool

    @cached_property
    def center(self) -> np.ndarray:
        return np.mean([self.map.centerlines[lane][-1] for lane in self.approaches], axis=0)

    @property
    def kerb_side(self) -> int:
        """1 if the kerb is on a driver's left, else -1."""
        return 1 if self.left_hand else -1

    def lights(self, steps: int) -> Lights:
        states = np.array([signal.states(steps) for signal in self.signals.values()], np.uint8)
        return Lights(np.array(list(self.signals), np.int64), states.reshape(-1, steps))


@dataclass
class Network:
    """Drawn for right-hand traffic. A crosswalk's first two corners are on one kerb."""

    lanes: list[Lane] = field(default_factory=list)
    drivable: list[np.ndarray] = field(default_factory=list)
    intersections: list[np.ndarray] = field(default_factory=list)
    crosswalks: list[np.ndarray] = field(default_factory=list)
    signals: dict[str, Signal] = field(default_factory=dict)
    parking_spots: list[np.ndarray] = field(default_factory=list)
    pavement_spots: list[np.ndarray] = field(default_factory=list)
    approaches: list[Lane] = field(default_factory=list)

    def add_lane(self, center: np.ndarray, left: np.ndarray, right: np.ndarray, limit_mps: float) -> Lane:
        self.lanes.append(Lane(str(len(self.lanes)), center, left, right, speed_limit_mps=limit_mps))
        return self.lanes[-1]

    def place(self, world_from_network: np.ndarray, left_hand: bool) -> Town:
        mirror = np.array([1.0, -1.0, -1.0]) if left_hand else np.ones(3)

        def placed(values: np.ndarray) -> np.ndarray:
            return transform(world_from_network, values * mirror[: values.shape[-1]])

        def rings(outlines: list[np.ndarray]) -> list[np.ndarray]:
            polygons = shapely.simplify([shapely.Polygon(ring) for ring in outlines], _SIMPLIFY_M)
            return [placed(shapely.get_coordinates(polygon)[:-1]) for polygon in polygons]

        lanes = [
            replace(
                lane,
                centerline=placed(lane.centerline),
                left_boundary=placed(lane.left_boundary),
                right_boundary=placed(lane.right_boundary),
            )
            for lane in (map(_sides_swapped, self.lanes) if left_hand else self.lanes)
        ]
        crosswalks = map(placed, self.crosswalks)
        road_map = RoadMap.from_lanes(lanes, rings(self.drivable), rings(self.intersections), crosswalks)
        pavement = placed(np.array(self.pavement_spots).reshape(-1, 3))
        strays = [road_map.on_road(shift_forward(pavement, by_m)) for by_m in range(0, _WALK_M + 1, 2)]
        return Town(
            road_map,
            {int(name): signal for name, signal in self.signals.items()},
            placed(np.array(self.parking_spots).reshape(-1, 3)),
            pavement[~np.any(strays, axis=0)],
            [int(lane.id) for lane in self.approaches],
            left_hand,
        )


def _sides_swapped(lane: Lane) -> Lane:
    return replace(
        lane,
        left_boundary=lane.right_boundary,
        right_boundary=lane.left_boundary,
        left_neighbor=lane.right_neighbor,
        right_neighbor=lane.left_neighbor,
        left_mark=lane.right_mark,
        right_mark=lane.left_mark,
    )
