"""How the scene's types are laid out in Parquet, for every stored format that holds them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from hardmile.engine.storage import TableFormat
from hardmile.engine.storage.columns import INTEGER, NUMBER, TEXT, TEXTS, Many, Maybe, Record, Tensor, nest

from .polylines import Polylines
from .road_map import Lights, RoadMap
from .scene import Scene
from .sensors import Camera, Lidar, Rig, SensorFile, SensorLog
from .tracks import Tracks


class Lines:
    """Polylines as a list of lists of points."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.points = Tensor(dtype, None, 2)

    def pack(self, values: Sequence[Polylines]) -> pa.Array:
        points = self.points.pack([value.points for value in values]).flatten()
        lengths = np.concatenate([np.empty(0, np.int64), *(np.diff(value.offsets) for value in values)])
        return nest(nest(points, lengths), [len(value) for value in values])

    def unpack(self, array: pa.Array, row: int) -> Polylines:
        lines = array.slice(row, 1).flatten()
        points = lines.flatten().flatten().to_numpy().astype(np.float64).reshape(-1, 2)
        return Polylines(points, np.cumsum([0, *lines.value_lengths().to_pylist()], dtype=np.int64))


def tracks_column(dtype: DTypeLike, steps: int | None = None) -> Record:
    return Record(
        Tracks,
        ids=TEXTS,
        categories=Tensor(np.uint8, None),
        sizes_m=Tensor(dtype, None, 3),
        poses=Tensor(dtype, None, steps, 3),
        velocities=Tensor(dtype, None, steps, 2),
        valid=Tensor(bool, None, steps),
    )


def map_column(dtype: DTypeLike) -> Record:
    lines = Lines(dtype)
    return Record(
        RoadMap,
        lane_ids=TEXTS,
        centerlines=lines,
        left_boundaries=lines,
        right_boundaries=lines,
        successor_links=Tensor(np.int64, None, 2),
        neighbors=Tensor(np.int64, None, 2),
        marks=Tensor(np.uint8, None, 2),
        in_intersection=Tensor(bool, None),
        for_vehicles=Tensor(bool, None),
        signs=Tensor(np.uint8, None),
        speed_limits_mps=Tensor(np.float64, None),
        drivable=lines,
        intersections=lines,
        crosswalks=lines,
    )


def lights_column(steps: int | None = None) -> Record:
    return Record(Lights, lanes=Tensor(np.int64, None), states=Tensor(np.uint8, None, steps))


_TRANSFORM = Tensor(np.float64, 4, 4)
CAMERA = Record(
    Camera,
    name=TEXT,
    width=INTEGER,
    height=INTEGER,
    intrinsics=Tensor(np.float64, 3, 3),
    ego_from_camera=_TRANSFORM,
)
LIDAR = Record(Lidar, name=TEXT, ego_from_lidar=_TRANSFORM)
_SENSOR_LOG = Record(
    SensorLog,
    rig=Record(Rig, cameras=Many(CAMERA), lidars=Many(LIDAR)),
    files=Many(
        Record(SensorFile, sensor=TEXT, step=INTEGER, time_s=NUMBER, path=TEXT, world_from_ego=_TRANSFORM)
    ),
    track_elevations_m=Tensor(np.float64, None, None),
)

SCENES = TableFormat(
    "scenes",
    version=1,
    record=Record(
        Scene,
        id=TEXT,
        dataset=TEXT,
        drive=TEXT,
        split=TEXT,
        tracks=tracks_column(np.float64),
        ego=INTEGER,
        map=map_column(np.float64),
        lights=lights_column(),
        sensors=Maybe(_SENSOR_LOG),
    ),
)
