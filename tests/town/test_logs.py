from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
from town_checks import line_crossings, off_road, overlaps, red_lights_run

from hardmile.engine.scene.columns import SCENES
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import EGO_LENGTH_M, EGO_WIDTH_M, STEP_S
from hardmile.engine.scene.geometry import invert, transform
from hardmile.engine.scene.road_map import Light, Sign
from hardmile.engine.scene.tracks import Category
from hardmile.engine.town import logs, make_town_scene
from hardmile.engine.traffic import label_meta_actions


@pytest.fixture(scope="module")
def scenes():
    """First drafts, so that no redraw hides a fault of the traffic model."""
    return [logs.draft_scene(seed, index, 0) for seed in range(3) for index in range(16)]


def speeds(scene):
    return np.linalg.norm(scene.tracks.velocities, axis=-1)


def vehicles(scene):
    return np.flatnonzero((scene.tracks.categories == Category.VEHICLE) & (speeds(scene).max(axis=1) > 1))


def test_a_scene_depends_on_its_seed_and_index_alone():
    first, other_seed, other_index, again = (
        make_town_scene(*key) for key in [(0, 3), (1, 3), (0, 11), (0, 3)]
    )
    assert (first.id, first.dataset, first.tracks.steps) == ("town-0-0003", "town", 201)
    assert SCENES.table([first]).equals(SCENES.table([again]))
    assert len({scene.map.centerlines.points.tobytes() for scene in (first, other_seed, other_index)}) == 3


def test_a_draft_with_a_crash_is_drawn_again(monkeypatch):
    drafts = [logs.draft_scene(0, 3, attempt) for attempt in range(2)]
    tracks = drafts[0].tracks
    tracks.poses[1, 100], tracks.valid[1, 100] = tracks.poses[0, 100], True
    assert overlaps(drafts[0])
    monkeypatch.setattr(logs, "draft_scene", lambda seed, index, attempt: drafts[attempt])
    assert make_town_scene(0, 3) is drafts[1]


def test_the_ego_is_there_throughout_and_mostly_gets_somewhere(scenes):
    for scene in scenes:
        assert scene.tracks.valid[scene.ego].all()
        assert tuple(scene.tracks.sizes_m[scene.ego, :2]) == (EGO_LENGTH_M, EGO_WIDTH_M)
    assert np.mean([speeds(scene)[scene.ego].sum() * STEP_S > 30 for scene in scenes]) > 0.85


def test_nothing_overlaps_or_leaves_the_road(scenes):
    for scene in scenes:
        assert not overlaps(scene), scene.id
        assert not off_road(scene), scene.id


def test_motion_is_continuous_and_within_the_limit(scenes):
    for scene in scenes:
        tracks = scene.tracks
        both = tracks.valid[:, 1:] & tracks.valid[:, :-1]
        expected = STEP_S * (tracks.velocities[:, 1:] + tracks.velocities[:, :-1]) / 2
        assert np.abs(np.diff(tracks.poses[..., :2], axis=1) - expected)[both].max() < 0.05
        assert np.abs(np.diff(speeds(scene))[both]).max() / STEP_S < 8.01
        assert speeds(scene).max() < scene.map.speed_limits_mps.max() + 0.01


def test_lights_are_obeyed(scenes):
    assert not any(red_lights_run(scene) for scene in scenes)
    always_red = [replace(s.lights, states=np.full_like(s.lights.states, Light.RED)) for s in scenes]
    passes = [red_lights_run(replace(s, lights=red)) for s, red in zip(scenes, always_red, strict=True)]
    assert sum(map(len, passes)) > 40


def test_stop_signs_are_obeyed(scenes):
    slowest_mps = [
        speeds(scene)[agent, :step].min()
        for scene in scenes
        for agent, step, _ in line_crossings(scene, np.flatnonzero(scene.map.signs == Sign.STOP))
        if step > 40
    ]
    assert len(slowest_mps) > 5
    assert max(slowest_mps) < 0.3


def test_drivers_do_every_ordinary_manoeuvre(scenes):
    seen = Counter(
        action
        for scene in scenes
        for agent in vehicles(scene)
        for action in set(label_meta_actions(scene.lanes, scene.tracks, agent).tolist())
    )
    for name in ("STATIONARY", "TURN_LEFT", "TURN_RIGHT", "LANE_CHANGE_LEFT", "LANE_CHANGE_RIGHT"):
        assert seen[MetaAction[name]] >= 15, name


def test_the_cast_is_varied(scenes):
    kinds = Counter()
    for scene in scenes:
        tracks, moves = scene.tracks, speeds(scene).max(axis=1) > 1
        parked = np.array([name.startswith("parked") for name in tracks.ids])
        kinds["parked"] += (parked & ~moves).sum()
        kinds["pulling out"] += (parked & moves).sum()
        kinds["cyclist"] += (tracks.categories == Category.BICYCLE).sum()
        kinds["truck or bus"] += (tracks.sizes_m[:, 0] > 7).sum()
        for walker in np.flatnonzero(tracks.categories == Category.PEDESTRIAN):
            kinds["crossing" if scene.map.crosswalks.covers(tracks.poses[walker]).any() else "strolling"] += 1
    assert len(kinds) == 6
    assert min(kinds.values()) >= 5, kinds


def test_drivers_queue_and_cross_each_others_paths(scenes):
    found = Counter()
    for scene in scenes:
        tracks, driving = scene.tracks, vehicles(scene)
        waiting = [a for a in driving if tracks.valid[a, 100] and speeds(scene)[a, 100] < 0.3]
        for agent in waiting:
            ahead_m, aside_m, _ = transform(invert(tracks.poses[agent, 100]), tracks.poses[waiting, 100]).T
            found["queue"] += ((ahead_m > 1) & (ahead_m < 12) & (abs(aside_m) < 1)).any()
        trails = [shapely.LineString(tracks.poses[a, tracks.valid[a], :2].repeat(2, axis=0)) for a in driving]
        first = tracks.poses[driving, tracks.valid[driving].argmax(axis=1), 2]
        for a, b in shapely.STRtree(trails).query(trails, "crosses").T:
            if a < b and trails[a].intersection(trails[b]).geom_type == "Point":
                alignment = np.cos(first[a] - first[b])
                found["turn across oncoming"] += alignment < -0.8
                found["crossing traffic"] += abs(alignment) < 0.6
    assert len(found) == 3
    assert min(found.values()) >= 15, found


def test_both_sides_of_the_road_occur(scenes):
    def oncoming_is_on_the_left(scene):
        starts = np.array([path[0, :3] for path in scene.lanes.paths])
        seen = transform(invert(scene.tracks.poses[scene.ego, 0]), starts)
        oncoming = seen[np.cos(seen[:, 2]) < 0]
        nearest = scene.lanes.paths[
            np.flatnonzero(np.cos(seen[:, 2]) < 0)[np.hypot(*oncoming[:, :2].T).argmin()]
        ]
        beside = transform(invert(scene.tracks.poses[scene.ego, 0]), nearest[:, :2])
        return beside[np.hypot(*beside.T).argmin(), 1] > 0

    assert {oncoming_is_on_the_left(scene) for scene in scenes[3::8] + scenes[1::8]} == {True, False}
