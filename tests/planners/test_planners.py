from dataclasses import replace

import numpy as np
import pytest
from straight_road import WINDOW, mover, scene_of

from hardmile.engine.editing.windows import logged_snapshot
from hardmile.engine.planners import CheckedPlanner, ConstantVelocity, PdmClosed, PlannerError
from hardmile.engine.scene.geometry import center_from_rear_axle, transform
from hardmile.engine.scene.road_map import Light, Lights
from hardmile.engine.storage import HardmileError


def observation(**scene):
    return logged_snapshot(scene_of(mover(0, 0, 10), **scene), WINDOW)[0].observation()


def planner(plan, **declared):
    defaults = {"frame": "ego", "horizon_s": 4.0, "step_s": 0.5, "sensors": ()}
    return CheckedPlanner(type("Mine", (), defaults | declared | {"plan": lambda self, batch: plan(batch)})())


def arc(step_s, horizon_s):
    angles = 0.2 * np.arange(1, round(horizon_s / step_s) + 1) * step_s
    return np.column_stack([40 * np.sin(angles), 40 * (1 - np.cos(angles)), angles])


WORLD_FROM_EGO = np.array([300.0, -20.0, 2.9])


@pytest.mark.parametrize("columns", [2, 3])
@pytest.mark.parametrize(
    ("frame", "express"),
    [
        ("ego", lambda plan: plan),
        ("world", lambda plan: transform(WORLD_FROM_EGO, plan)),
        (
            "ego_right_forward",
            lambda plan: np.column_stack([-plan[:, 1], plan[:, 0], plan[:, 2] + np.pi / 2]),
        ),
        ("ego_center", lambda plan: center_from_rear_axle(plan) - [1.461, 0, 0]),
    ],
)
def test_every_frame_and_rate_gives_the_same_plan(frame, express, columns):
    checked = planner(lambda _: [express(arc(0.1, 8.0))[:, :columns]], frame=frame, step_s=0.1, horizon_s=8.0)
    (plan,) = checked.plan([replace(observation(), world_from_ego=WORLD_FROM_EGO)])
    assert np.allclose(plan, arc(0.5, 4.0), atol=1e-3 if columns == 3 else 0.06)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: None, "TypeError"),
        (lambda _: [], "0 plans for 1"),
        (lambda _: [np.full((8, 3), np.nan)], "NaN"),
        (lambda _: [np.zeros((6, 3))], "shape (6, 3)"),
        (lambda _: [np.full((8, 3), 900.0)], "is its frame"),
    ],
)
def test_a_bad_answer_is_an_error_and_not_a_plan(plan, cause):
    (answer,) = planner(plan).plan([observation()])
    assert isinstance(answer, PlannerError) and cause in answer.cause


def test_one_bad_observation_does_not_spoil_its_batch():
    checked = planner(lambda batch: [arc(0.5, 4.0) + 0 * one.agents.poses[0, 0, 0] for one in batch])
    bad, good = checked.plan([observation(), observation(lead=mover(30, 0, 5))])
    assert isinstance(bad, PlannerError) and good.shape == (8, 3)


def test_a_planner_cannot_change_its_input_and_its_noise_is_keyed():
    def vandal(batch):
        batch[0].ego_history[:] = 0
        return np.random.normal(size=(1, 8, 3))

    seen = observation()
    first, again, other = (planner(vandal).plan([seen], key)[0] for key in (1, 1, 2))
    assert seen.ego[3] == pytest.approx(10)
    assert (first == again).all() and (first != other).any()


@pytest.mark.parametrize(
    "wrong", [{"frame": "lidar"}, {"horizon_s": 3.0}, {"sensors": "CAM_FRONT"}, {"step_s": 0}]
)
def test_a_wrong_declaration_is_named(wrong):
    with pytest.raises(HardmileError, match=next(iter(wrong))):
        CheckedPlanner(type("Mine", (ConstantVelocity,), wrong)())


def test_pdm_closed_stops_for_a_car_and_a_red_light_and_constant_velocity_does_not():
    red = Lights(np.array([1]), np.full((1, 111), Light.RED, np.uint8))
    seen = [observation(), observation(stopped=mover(40, 0, 0)), observation(lights=red)]
    assert ConstantVelocity().plan(seen)[:, -1, 0] == pytest.approx(40)
    free, blocked, at_light = PdmClosed().plan(seen)[:, -1, 0]
    assert free > 40 and blocked < 35 and at_light < 37


def test_an_instance_may_set_its_own_rate_but_not_its_sensors():
    slow = ConstantVelocity()
    slow.step_s, slow.horizon_s = 1.0, 8.0
    assert CheckedPlanner(slow).plan([observation()])[0][:, 0] == pytest.approx(5.0 * np.arange(1, 9))
    slow.sensors = ("CAM_FRONT",)
    with pytest.raises(HardmileError, match="on the class"):
        CheckedPlanner(slow)


@pytest.mark.parametrize(
    "fault",
    [ConnectionError("server down"), RuntimeError("CUDA out of memory"), RuntimeError("CUDA error: ECC")],
)
def test_a_passing_fault_is_not_recorded_as_the_planners_answer(fault):
    def plan(_):
        raise fault

    with pytest.raises(type(fault)):
        planner(plan).plan([observation()] * 2)
