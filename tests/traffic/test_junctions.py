"""Traffic that the model drives entirely, as in the sample town."""

import numpy as np
import pytest
from traffic_scenes import (
    ARM_M,
    JUNCTION_M,
    LIMIT_MPS,
    approach,
    assert_drives_smoothly,
    bend,
    collisions,
    crossroads,
    enter,
    merge,
    roll,
    scene_of,
    signals,
)

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.road_map import Sign
from hardmile.engine.scene.tracks import Category

STEPS = 1500
SIGNS = {
    "unsigned": (Sign.NONE,) * 4,
    "give_way": (Sign.NONE, Sign.YIELD) * 2,
    "two_stops": (Sign.NONE, Sign.STOP) * 2,
    "four_stops": (Sign.STOP,) * 4,
    "signalled": (Sign.NONE,) * 4,
}
ASIDE = {"ego": ((60.0, 60.0, 0.0), 0.0)}


def busy_crossroads(kind, seed):
    rng, road = keyed_rng("crossroads", seed), crossroads(SIGNS[kind])
    lights = signals(road, STEPS) if kind == "signalled" else None
    constraints = [Constraint("ego", -1.5, 100.0, Lifecycle.ALIVE)]
    for arm in range(4):
        for index, start_s in enumerate(np.cumsum(rng.uniform(2.5, 6.0, 6)).tolist()):
            name = f"car{arm}_{index}"
            constraints.append(enter(name, start_s, approach(arm, ARM_M - 15), rng.uniform(8, 12)))
            action = MetaAction(
                rng.choice([MetaAction.KEEP_STRAIGHT, MetaAction.TURN_LEFT, MetaAction.TURN_RIGHT])
            )
            constraints.append(Constraint(name, start_s, start_s + 30, action=action))
        for index, start_s in enumerate(rng.uniform(0, 40, 2).tolist()):
            x, y, heading = approach(arm, -2.0)
            pose = (x + 7 * np.sin(heading), y - 7 * np.cos(heading), heading + np.pi / 2)
            constraints.append(
                enter(f"walker{arm}_{index}", start_s + 45 * index, pose, 1.3, Category.PEDESTRIAN)
            )
    return roll(scene_of(road, {"ego": (approach(0, 60), 9.0)}, 2, lights), *constraints, steps=STEPS)


def cars(tracks):
    return [agent for agent, name in enumerate(tracks.ids) if name.startswith("car")]


def first_step(mask):
    assert mask.any()
    return int(mask.argmax())


def reaches_middle(tracks, name):
    agent = tracks.ids.index(name)
    return first_step(tracks.valid[agent] & (np.abs(tracks.poses[agent, :, :2]).max(axis=1) < 4.0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", SIGNS)
def test_a_busy_crossroads_clears_without_contact(kind, seed):
    tracks = busy_crossroads(kind, seed)
    assert [pair for pair in collisions(tracks) if not all("walker" in name for name in pair[:2])] == []
    assert tracks.poses[0, -1, 0] > ARM_M
    assert not tracks.valid[cars(tracks), -1].any()
    for agent in cars(tracks):
        assert_drives_smoothly(tracks, agent)


@pytest.mark.parametrize("seed", range(3))
def test_a_merge_flows_without_contact(seed):
    rng = keyed_rng("merge", seed)
    constraints = [
        enter(f"car{y}_{index}", start_s, (2.0, y, 0.0), rng.uniform(9, 12))
        for y in (0.0, -12.0)
        for index, start_s in enumerate(np.cumsum(rng.uniform(2.0, 6.0, 8)).tolist())
    ]
    tracks = roll(scene_of(merge(), ASIDE, 20), *constraints, steps=800)
    assert collisions(tracks) == []
    assert not tracks.valid[cars(tracks), -1].any()


def test_a_car_waits_at_a_red_light_and_goes_on_green():
    road = crossroads()
    tracks = roll(
        scene_of(road, ASIDE, 20, signals(road, 300)), enter("car", 0, approach(0, 50), 10), steps=260
    )
    front_m = tracks.poses[1, :, 0] + 2.25
    assert -JUNCTION_M - 2.0 < front_m[165] < -JUNCTION_M
    assert tracks.speeds(1)[165] == 0
    assert front_m[-1] > JUNCTION_M


@pytest.mark.parametrize(("distance_m", "stops"), [(10.0, False), (35.0, True)])
def test_a_yellow_light_stops_only_those_who_can_stop_in_comfort(distance_m, stops):
    road = crossroads()
    scene = scene_of(road, ASIDE, 20, signals(road, 300))
    tracks = roll(scene, enter("car", 10.5, approach(1, distance_m), 11), steps=220)
    assert (tracks.poses[1, -1, 1] < -JUNCTION_M) == stops


def test_a_car_comes_to_rest_at_a_stop_sign_and_drives_on():
    tracks = roll(
        scene_of(crossroads(SIGNS["four_stops"]), ASIDE, 20),
        enter("car", -1.5, approach(0, 40), 10),
        steps=160,
    )
    slowest = tracks.speeds(1).argmin()
    assert tracks.speeds(1)[slowest] < 0.2
    assert -JUNCTION_M - 3.0 < tracks.poses[1, slowest, 0] + 2.25 < -JUNCTION_M
    assert tracks.poses[1, -1, 0] > JUNCTION_M


def test_the_signed_road_gives_way_though_it_arrives_first():
    scene = scene_of(crossroads(SIGNS["give_way"]), ASIDE, 20)
    tracks = roll(
        scene, enter("major", 0, approach(0, 55), 10), enter("minor", 0, approach(1, 48), 10), steps=180
    )
    assert reaches_middle(tracks, "major") < reaches_middle(tracks, "minor")
    assert tracks.speeds(1)[15:120].min() == pytest.approx(10)


def test_a_left_turn_waits_for_oncoming_traffic():
    turn = Constraint("turner", 0, 15, action=MetaAction.TURN_LEFT)
    entries = enter("oncoming", 0, approach(2, 50), 10), enter("turner", 0, approach(0, 35), 10)
    tracks = roll(scene_of(crossroads(), ASIDE, 20), *entries, turn, steps=180)
    assert reaches_middle(tracks, "oncoming") < reaches_middle(tracks, "turner")
    assert tracks.speeds(1)[15:120].min() == pytest.approx(10)


@pytest.mark.parametrize("lead_m", [-8.0, 0.0, 8.0])
@pytest.mark.parametrize("intent", [SpeedIntent.YIELD_TO, SpeedIntent.GO_BEFORE])
def test_a_passing_order_is_kept(intent, lead_m):
    agents = {"ego": (approach(0, 60), 9.0), "car": (approach(1, 60 - lead_m), 9.0)}
    tracks = roll(
        scene_of(crossroads(), agents, 170), Constraint("car", 0, 12, speed=intent, other="ego"), steps=160
    )
    assert (reaches_middle(tracks, "car") < reaches_middle(tracks, "ego")) == (
        intent == SpeedIntent.GO_BEFORE
    )
    assert collisions(tracks) == []


def test_a_car_slows_for_a_bend_and_keeps_to_the_limit():
    tracks = roll(
        scene_of(bend(), {"ego": ((0.0, 60.0, 0.0), 0.0)}, 20), enter("car", -1.5, (1, 0, 0), 14), steps=200
    )
    speeds = tracks.speeds(1)
    assert (np.diff(tracks.poses[1, :, 2]) / 0.1 * speeds[1:]).max() == pytest.approx(2.5, abs=0.3)
    assert speeds[-1] == pytest.approx(LIMIT_MPS, abs=0.1)
