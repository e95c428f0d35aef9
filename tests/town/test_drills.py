from collections import Counter

import numpy as np
import pytest

from hardmile.engine.scene.constraints import MetaAction, SpeedIntent
from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.scene.tracks import Category
from hardmile.engine.town import make_drill
from hardmile.engine.traffic import label_meta_actions
from tests.town_checks import overlaps


@pytest.fixture(scope="module")
def drills():
    return [make_drill(0, index) for index in range(24)]


def test_a_drill_depends_on_its_seed_and_index_alone(drills):
    scene, constraints = make_drill(0, 3)
    assert constraints == drills[3][1]
    assert np.array_equal(scene.tracks.poses, drills[3][0].tracks.poses)
    assert make_drill(1, 3)[1] != constraints


def test_each_track_has_one_span_and_the_ego_has_all_steps(drills):
    for scene, _ in drills:
        tracks = scene.tracks
        assert tracks.steps == 201 and tracks.valid[scene.ego].all()
        assert len(set(tracks.ids)) == len(tracks)
        assert (np.diff(tracks.valid, prepend=False, append=False).sum(axis=1) == 2).all()
        assert not tracks.poses[~tracks.valid].any()


def test_no_two_bodies_touch(drills):
    for scene, _ in drills[:6]:
        assert not overlaps(scene, walkers_too=True)


def test_velocities_match_the_motion(drills):
    for scene, _ in drills:
        tracks = scene.tracks
        moved_mps = np.diff(tracks.poses[..., :2], axis=1) / STEP_S
        error_mps = moved_mps - (tracks.velocities[:, 1:] + tracks.velocities[:, :-1]) / 2
        assert np.abs(error_mps[tracks.valid[:, 1:] & tracks.valid[:, :-1]]).max() < 0.6


def test_constraints_name_tracks_that_are_there(drills):
    for scene, constraints in drills:
        for asked in constraints:
            assert asked.lifecycle is None
            span = slice(max(asked.steps[0], 0), asked.steps[1] + 1)
            for name in filter(None, (asked.agent, asked.other)):
                assert scene.tracks.valid[scene.tracks.ids.index(name), span].any()
    assert {asked.speed for _, constraints in drills for asked in constraints} == {None, *SpeedIntent}


def test_vehicles_carry_out_every_meta_action_within_its_span(drills):
    realised = Counter()
    for scene, constraints in drills:
        for asked in constraints:
            agent = scene.tracks.ids.index(asked.agent)
            if asked.action is not None and scene.tracks.categories[agent] == Category.VEHICLE:
                labels = label_meta_actions(scene.lanes, scene.tracks, agent)
                realised[asked.action] += asked.action in labels[max(asked.steps[0], 0) : asked.steps[1] + 1]
    assert all(realised[action] for action in MetaAction)
