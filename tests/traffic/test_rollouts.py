"""The protocol: exact replay, forks, pins and independence."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from traffic_scenes import (
    assert_drives_smoothly,
    assert_same,
    avenue,
    collisions,
    enter,
    roll,
    scene_of,
    start,
    states,
)

from hardmile.engine.scene.constraints import Constraint, Lifecycle, MetaAction, RolloutRequest, SpeedIntent
from hardmile.engine.scene.conventions import EGO_LENGTH_M, EGO_WIDTH_M, keyed_rng
from hardmile.engine.scene.tracks import Category

AGENTS = {
    "ego": ((30, 0, 0), 10.0),
    "lead": ((55, 0, 0), 10.0),
    "follower": ((12, 0, 0), 10.0),
    "beside": ((42, 3.5, 0), 9.0),
    "oncoming": ((200, 7, np.pi), 10.0),
    "parked": ((90, -3, 0), 0.0),
}
BRAKE = Constraint("lead", 0, 2, speed=SpeedIntent.HARD_BRAKE)
EDITS = [
    (BRAKE,),
    (Constraint("beside", -0.5, 3, action=MetaAction.LANE_CHANGE_RIGHT), enter("new", 1, (120, 0, 0), 3)),
    (Constraint("ego", 0, 3, action=MetaAction.TURN_LEFT),),
    (),
]


def test_without_an_edit_the_rollout_is_the_log_and_then_carries_on():
    scene = scene_of(avenue(), AGENTS, 60)
    tracks = roll(scene)
    assert_same(tracks.during(0, 60), scene.tracks)
    assert tracks.sizes_m[0, :2].tolist() == [EGO_LENGTH_M, EGO_WIDTH_M]
    assert tracks.valid.all()
    np.testing.assert_allclose(tracks.poses[:, -1, 0], [130, 155, 112, 132, 100, 90], atol=0.1)


def test_an_edit_disturbs_only_those_in_its_way():
    scene = scene_of(avenue(), AGENTS)
    tracks = roll(scene, BRAKE, steps=109)
    assert (tracks.poses != scene.tracks.poses).any(axis=(1, 2)).tolist() == [True] * 3 + [False] * 3
    assert collisions(tracks) == []


def test_a_delayed_agent_outlives_its_track_until_it_gets_to_where_that_ends():
    scene = scene_of(avenue(), AGENTS, 200)
    scene.tracks.valid[2, 80:] = False
    tracks = roll(scene, BRAKE, steps=190)
    last = np.flatnonzero(tracks.valid[2])[-1]
    assert last > 100
    assert tracks.poses[2, last, 0] == pytest.approx(scene.tracks.poses[2, 79, 0], abs=2.0)


def test_jitter_duplicates_and_close_passes_cause_no_braking():
    noise = {"duplicate": ((31, 0.3, 0), 10.0), "close": ((70, -1.9, 0), 0.0)}
    scene = scene_of(avenue(), {"ego": AGENTS["ego"]} | noise)
    scene.tracks.poses[2] += keyed_rng("jitter").normal(0, 0.08, (110, 3))
    tracks = roll(scene, Constraint("ego", -1.5, -1.0, speed=SpeedIntent.HARD_BRAKE, acceleration_mps2=2))
    assert np.diff(tracks.speeds(0)[8:]).min() > -0.01
    assert tracks.speeds(0)[-1] == pytest.approx(10)


@given(cuts=st.lists(st.integers(0, 30), min_size=1, max_size=6), row=st.sampled_from([0, 1, 3]))
def test_a_row_depends_on_neither_the_batch_nor_the_cuts_nor_forks(model, cuts, row):
    scene = scene_of(avenue(), AGENTS)
    batch = model.start(scene, [RolloutRequest(0, 15, edit) for edit in EDITS])
    for steps in cuts:
        batch.fork([row, row]).step(20)
        batch = batch.fork(range(len(EDITS)))
        batch.step(steps)
    assert_same(batch.tracks(row), roll(scene, *EDITS[row], steps=sum(cuts), model=model))


def test_an_ego_pinned_to_its_log_disturbs_nobody():
    scene = scene_of(avenue(), AGENTS)
    rollout = start(scene)
    rollout.step(80, states(scene.tracks, 0)[None, 1:81])
    assert_same(rollout.tracks(0), scene.tracks.during(0, 81))


def test_others_react_to_a_pinned_ego_only_as_it_unfolds(model):
    scene = scene_of(avenue(), AGENTS)
    steady = states(scene.tracks, 0)[1:81]
    braking = steady.copy()
    braking[30:, 3] = np.maximum(10 - 0.5 * np.arange(1, 51), 0)
    braking[30:, 0] = steady[29, 0] + 0.1 * np.cumsum(braking[30:, 3])
    rollout = start(scene, model=model).fork([0, 0])
    rollout.step(80, np.array([steady, braking]))
    tracks = rollout.tracks(1)
    assert_same(tracks.during(0, 31), rollout.tracks(0).during(0, 31))
    np.testing.assert_array_equal(states(tracks, 0)[1:], braking)
    assert tracks.speeds(2)[-1] < 0.5
    assert collisions(tracks) == []


def test_a_released_ego_drives_on_from_where_it_was_pinned():
    scene = scene_of(avenue(), {"ego": AGENTS["ego"]})
    changed = roll(scene, Constraint("ego", -1.5, 2, action=MetaAction.LANE_CHANGE_LEFT))
    rollout = start(scene)
    rollout.step(28, states(changed, 0)[None, 1:29])
    rollout.step(50)
    assert rollout.tracks(0).poses[0, -1, 1] == pytest.approx(3.5, abs=0.05)
    assert_drives_smoothly(rollout.tracks(0), 0)


@pytest.mark.parametrize("pins", [np.zeros((1, 4, 4)), np.full((1, 5, 4), np.nan)])
def test_bad_pins_are_an_error(model, pins):
    with pytest.raises(ValueError, match="pass"):
        start(scene_of(avenue(), AGENTS), model=model).step(5, pins)


def hidden(scene, agent, steps):
    valid = scene.tracks.valid.copy()
    valid[agent, steps] = False
    return replace(scene, tracks=replace(scene.tracks, valid=valid))


def test_an_obstacle_returns_from_a_dropout_even_in_the_egos_way(model):
    scene = scene_of(avenue(), {"ego": ((20, 0, 0), 10.0), "stopped": ((75, 0, 0), 0.0)})
    rollout = start(hidden(scene, 1, slice(25, 38)), model=model)
    rollout.step(65, states(scene.tracks, 0)[None, 1:66] + (0.5, 0, 0, 0))
    assert rollout.tracks(0).valid[1, 38:].all()


def test_a_close_call_that_the_log_holds_begins_as_logged(model):
    walker = (46, -4.5, np.pi / 2), 1.4, Category.PEDESTRIAN
    scene = hidden(scene_of(avenue(), {"ego": ((20, 0, 0), 8.0), "walker": walker}), 1, slice(0, 18))
    assert roll(scene, model=model, steps=40).valid[1, 18:].all()


def test_the_order_of_constraints_does_not_matter(model):
    scene = scene_of(avenue(), {"ego": ((20, 3.5, 0), 8.0)})
    constraints = Constraint("new", 0, 3, Lifecycle.ALIVE), enter("new", 0, (80, 0, 0), 5)
    assert_same(roll(scene, *constraints, model=model), roll(scene, *constraints[::-1], model=model))
