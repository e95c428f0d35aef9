"""A training sample, and its row in a shard. docs/shards.md describes each column."""

from dataclasses import dataclass

import numpy as np

from hardmile.engine.scene.columns import CAMERA, LIDAR, lights_column, map_column, tracks_column
from hardmile.engine.scene.conventions import HISTORY_STEPS, PLAN_POSES, SNAPSHOT_STEPS
from hardmile.engine.scene.route import Route
from hardmile.engine.scene.sensors import CameraFrame, LidarFrame
from hardmile.engine.scene.snapshot import Snapshot
from hardmile.engine.storage import TableFormat
from hardmile.engine.storage.columns import BYTES, FLAG, INTEGER, NUMBER, TEXT, TEXTS, Many, Record, Tensor


@dataclass(frozen=True)
class SubScores:
    nc: float
    dac: float
    ep: float
    ttc: float
    comfort: float
    ddc: float


@dataclass(frozen=True, eq=False)
class Sample(Snapshot):
    sample_id: str
    source_dataset: str
    source_drive: str
    source_scene: str
    source_ego: str  # the track that stands in as ego
    window_step: int  # the mined window's present, in the source scene
    present_step: int  # this sample's present, in the source scene
    failure: str  # how the planner failed in the mined window
    failure_agent: str
    edit: str
    constraints: str  # JSON
    edited_agents: tuple[str, ...]
    traffic: str

    trajectory: np.ndarray  # (8, 3) the label: rear-axle poses at 0.5 s to 4 s
    trajectory_pdms: float
    trajectory_scores: SubScores
    maneuver: str  # the label's path; only "bypass" may drive against traffic

    planner_trajectory: np.ndarray  # (8, 3)
    planner_pdms: float
    planner_scores: SubScores
    planner_failure: str  # how the planner fails on this sample, or "none"
    planner_failure_agent: str
    planner_fails_by_edit: bool  # whether that agent is an edited one
    planner_fails_only_by_edit: bool  # and without the edited agents, NC, DAC and TTC would be 1
    planner_fails_unedited: bool  # a planner with sensors also fails on the log, rendered alike

    renderer: str
    renderer_weights: str  # a world model's
    anchor_step: int  # of the logged pictures that a world model went on from; -1 if none
    cameras: tuple[CameraFrame, ...]
    lidars: tuple[LidarFrame, ...]
    coverage: np.ndarray  # as in SensorFrames
    elevations_m: np.ndarray


PLAN = Tensor(np.float32, PLAN_POSES, 3)
SUB_SCORES = Record(SubScores, nc=NUMBER, dac=NUMBER, ep=NUMBER, ttc=NUMBER, comfort=NUMBER, ddc=NUMBER)

SAMPLES = TableFormat(
    "samples",
    version=2,
    record=Record(
        Sample,
        sample_id=TEXT,
        source_dataset=TEXT,
        source_drive=TEXT,
        source_scene=TEXT,
        source_ego=TEXT,
        window_step=INTEGER,
        present_step=INTEGER,
        failure=TEXT,
        failure_agent=TEXT,
        edit=TEXT,
        constraints=TEXT,
        edited_agents=TEXTS,
        traffic=TEXT,
        trajectory=PLAN,
        trajectory_pdms=NUMBER,
        trajectory_scores=SUB_SCORES,
        maneuver=TEXT,
        planner_trajectory=PLAN,
        planner_pdms=NUMBER,
        planner_scores=SUB_SCORES,
        planner_failure=TEXT,
        planner_failure_agent=TEXT,
        planner_fails_by_edit=FLAG,
        planner_fails_only_by_edit=FLAG,
        world_from_ego=Tensor(np.float64, 3),
        ego_history=Tensor(np.float32, HISTORY_STEPS + 1, 7),
        driving_command=TEXT,
        agents=tracks_column(np.float32, SNAPSHOT_STEPS),
        map=map_column(np.float32),
        lights=lights_column(SNAPSHOT_STEPS),
        route=Record(
            Route,
            lanes=Tensor(np.int64, None),
            corridor=Tensor(np.int64, None),
            centerline=Tensor(np.float32, None, 2),
            speed_limit_mps=NUMBER,
        ),
        renderer=TEXT,
        cameras=Many(
            Record(CameraFrame, camera=CAMERA, time_s=NUMBER, image=BYTES, depth=BYTES, instances=BYTES)
        ),
        lidars=Many(Record(LidarFrame, lidar=LIDAR, time_s=NUMBER, points=Tensor(np.float32, None, 4))),
        coverage=Tensor(np.float32, None),
        elevations_m=Tensor(np.float32, None, None),
        planner_fails_unedited=FLAG,
        renderer_weights=TEXT,
        anchor_step=INTEGER,
    ),
    added={
        "coverage": np.empty(0),
        "elevations_m": np.empty((0, 0)),
        "planner_fails_unedited": False,
        "renderer_weights": "",
        "anchor_step": -1,
    },
)
