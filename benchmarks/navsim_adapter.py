"""Times NAVSIM v1.1's own classes on one scoring case. `scoring.py` runs this with the peer's interpreter.

It reads a case's path from each line of input, and answers with one line of JSON.
"""

import gc
import gzip
import json
import sys
import time
from types import SimpleNamespace
from typing import Any

import numpy as np
from navsim.common.dataclasses import Trajectory
from navsim.evaluate.pdm_score import get_trajectory_as_array, pdm_score, transform_trajectory
from navsim.planning.simulation.planner.pdm_planner.observation.pdm_observation import PDMObservation
from navsim.planning.simulation.planner.pdm_planner.observation.pdm_occupancy_map import PDMDrivableMap
from navsim.planning.simulation.planner.pdm_planner.pdm_closed_planner import PDMClosedPlanner
from navsim.planning.simulation.planner.pdm_planner.proposal.batch_idm_policy import BatchIDMPolicy
from navsim.planning.simulation.planner.pdm_planner.scoring.pdm_scorer import PDMScorer
from navsim.planning.simulation.planner.pdm_planner.simulation.pdm_simulator import PDMSimulator
from nuplan.common.actor_state.agent import Agent
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.oriented_box import OrientedBox
from nuplan.common.actor_state.scene_object import SceneObjectMetadata
from nuplan.common.actor_state.state_representation import StateSE2, StateVector2D, TimePoint
from nuplan.common.actor_state.static_object import StaticObject
from nuplan.common.actor_state.tracked_objects import TrackedObjects
from nuplan.common.actor_state.tracked_objects_types import AGENT_TYPES, TrackedObjectType
from nuplan.common.actor_state.vehicle_parameters import get_pacifica_parameters
from nuplan.common.maps.maps_datatypes import SemanticMapLayer
from nuplan.planning.simulation.observation.observation_type import DetectionsTracks
from nuplan.planning.simulation.trajectory.trajectory_sampling import TrajectorySampling
from shapely import Polygon

FOUR_SECONDS = TrajectorySampling(num_poses=40, interval_length=0.1)
FIVE_SECONDS = TrajectorySampling(num_poses=50, interval_length=0.1)
PLAN = TrajectorySampling(num_poses=8, interval_length=0.5)
MAP_RADIUS_M = 100
LAYERS = {
    "drivable": SemanticMapLayer.ROADBLOCK,
    "lanes": SemanticMapLayer.LANE,
    "intersections": SemanticMapLayer.INTERSECTION,
}


def ego_state(ego: list[float], time_s: float = 2.0) -> EgoState:
    motion = StateVector2D(*ego[3:5]), StateVector2D(*ego[5:7])
    now = TimePoint(round(time_s * 1e6))
    return EgoState.build_from_rear_axle(StateSE2(*ego[:3]), *motion, 0.0, now, get_pacifica_parameters())


def detections(scene: dict[str, Any], step: int) -> DetectionsTracks:
    objects = []
    for i, name in enumerate(scene["types"]):
        if scene["valid"][i][step]:
            kind, values = TrackedObjectType[name.upper()], scene["boxes"][i][step]
            box = OrientedBox(StateSE2(*values[:3]), *values[3:], 1.5)
            metadata = SceneObjectMetadata(0, str(i), i, str(i))
            if kind in AGENT_TYPES:
                objects.append(Agent(kind, box, StateVector2D(*scene["velocities"][i][step]), metadata))
            else:
                objects.append(StaticObject(kind, box, metadata))
    return DetectionsTracks(TrackedObjects(objects))


def planner_for(scene: dict[str, Any]) -> PDMClosedPlanner:
    """PDM-Closed with the case's polygons and route in place of its queries to a nuPlan map."""
    policies = BatchIDMPolicy(15.0, [0.2, 0.4, 0.6, 0.8, 1.0], 1.0, 1.5, 1.5, 3.0)
    planner = PDMClosedPlanner(FIVE_SECONDS, FOUR_SECONDS, policies, [-1.0, 1.0], MAP_RADIUS_M)
    polygons = {(key, i): Polygon(ring) for key in LAYERS for i, ring in enumerate(scene[key])}
    planner._drivable_area_map = PDMDrivableMap(
        [f"{key}{i}" for key, i in polygons], [LAYERS[key] for key, _ in polygons], list(polygons.values())
    )
    planner._route_lane_dict = {
        f"lanes{i}": SimpleNamespace(polygon=polygons["lanes", i]) for i in scene["route_lanes"]
    }
    points = np.array(scene["centerline"])
    dx, dy = np.gradient(points, axis=0).T
    centerline = [StateSE2(*pose) for pose in np.column_stack([points, np.arctan2(dy, dx)])]
    planner._get_starting_lane = lambda _: SimpleNamespace(speed_limit_mps=scene["speed_limit"])
    planner._get_discrete_centerline = lambda _: centerline
    return planner


def plan_reference(scene: dict[str, Any], lights: list[Any]) -> tuple[PDMClosedPlanner, Any]:
    planner = planner_for(scene)
    history = SimpleNamespace(current_state=(ego_state(scene["ego"]), detections(scene, 0)))
    inputs = SimpleNamespace(history=history, traffic_light_data=lights)
    return planner, planner._get_closed_loop_trajectory(inputs)


def metric_cache(scene: dict[str, Any], planner: PDMClosedPlanner, reference: Any) -> SimpleNamespace:
    observation = PDMObservation(FIVE_SECONDS, FOUR_SECONDS, MAP_RADIUS_M, observation_sample_res=1)
    observation.update_detections_tracks([detections(scene, step) for step in range(51)])
    return SimpleNamespace(
        ego_state=ego_state(scene["ego"]),
        trajectory=reference,
        observation=observation,
        centerline=planner._centerline,
        route_lane_ids=list(planner._route_lane_dict),
        drivable_area_map=planner._drivable_area_map,
    )


def time_case(case: dict[str, Any]) -> dict[str, Any]:
    simulator, scorer = PDMSimulator(FOUR_SECONDS), PDMScorer(FOUR_SECONDS)
    plans = [Trajectory(np.array(plan), PLAN) for plan in case["plans"]]

    start = time.process_time()
    cache = metric_cache(case["scene"], *plan_reference(case["scene"], []))
    set_up = time.process_time()

    # Interpolating the plans is left out of NAVSIM's batched time, though ours includes it.
    ego = cache.ego_state
    trajectories = [transform_trajectory(plan, ego) for plan in plans]
    poses = np.stack([get_trajectory_as_array(each, FOUR_SECONDS, ego.time_point) for each in trajectories])
    interpolated = time.process_time()
    states = simulator.simulate_proposals(poses, ego)
    scorer.score_proposals(
        states, cache.observation, cache.centerline, cache.route_lane_ids, cache.drivable_area_map
    )
    batched = time.process_time()

    first = pdm_score(cache, plans[0], FOUR_SECONDS, simulator, scorer)
    return {
        "set_up": set_up - start,
        "batch": batched - interpolated,
        "one_plan": time.process_time() - batched,
        "first_pdms": float(first.score),
    }


if __name__ == "__main__":
    gc.disable()  # as NAVSIM's planner does
    for line in sys.stdin:
        gc.collect()
        with gzip.open(line.rstrip("\n")) as file:
            print(json.dumps(time_case(json.load(file))), flush=True)
