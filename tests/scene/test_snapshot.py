import pickle
from dataclasses import replace

import numpy as np
import pytest
from straight_road import WINDOW, mover, scene_of

from hardmile.engine.editing.windows import logged_snapshot, tracked_windows
from hardmile.engine.scene.ego_status import ego_states
from hardmile.engine.scene.geometry import wrap_angle
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.town import make_town_scene


def test_ego_status_recovers_speed_and_acceleration():
    times_s = np.arange(-15, 1) / 10
    along = 8 * times_s + 0.75 * times_s**2
    poses = np.column_stack([along * np.cos(0.7), along * np.sin(0.7), np.full(16, 0.7)])
    assert ego_states(poses)[-1, 3:] == pytest.approx([8, 0, 1.5, 0])


def test_an_observation_is_the_same_whatever_the_future_holds():
    def observed(acceleration_mps2, light, late_arrival):
        states = np.full((1, 111), Light.GREEN, np.uint8)
        states[:, 16:] = light
        scene = scene_of(
            mover(0, 0, 10, acceleration_mps2=acceleration_mps2),
            lights=Lights(np.array([1]), states),
            lead=mover(30, 0, 8, acceleration_mps2=acceleration_mps2),
            late=mover(50, 3.5, 8),
        )
        scene.tracks.valid[2] = late_arrival & (np.arange(111) > 15)
        scene.tracks.velocities[:, 14:16] += acceleration_mps2  # as when a log smooths across the present
        return pickle.dumps(logged_snapshot(scene, WINDOW)[0].observation())

    assert observed(1.0, Light.GREEN, False) == observed(-2.0, Light.RED, True)


def test_a_snapshot_does_not_depend_on_the_world_frame():
    scene = scene_of(mover(0, 0, 10), lead=mover(30, 0, 8))
    frame = np.array([4e5, 5e6, 2.0])
    moved = replace(scene, tracks=scene.tracks.transformed(frame), map=scene.map.transformed(frame))
    (here, plan), (there, moved_plan) = logged_snapshot(scene, WINDOW), logged_snapshot(moved, WINDOW)
    assert np.allclose(plan, moved_plan, atol=1e-5)
    assert np.allclose(here.ego_history, there.ego_history, atol=1e-5)
    assert np.allclose(here.agents.poses, there.agents.poses, atol=1e-5)
    assert np.allclose(here.route.centerline, there.route.centerline, atol=1e-4)


def test_the_command_points_the_way_that_the_driver_turns():
    agreed = {"left": 0, "right": 0}
    for index in range(8):
        scene = make_town_scene(0, index)
        for window in list(tracked_windows(scene, stand_ins=True)):
            if logged := logged_snapshot(scene, window):
                snapshot, plan = logged
                if abs(wrap_angle(plan[-1, 2])) > 1.0 and np.hypot(*plan[-1, :2]) < 22:
                    assert snapshot.driving_command == ("left" if plan[-1, 2] > 0 else "right")
                    agreed[snapshot.driving_command] += 1
    assert min(agreed.values()) > 0
