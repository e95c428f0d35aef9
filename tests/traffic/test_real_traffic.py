"""The model on Argoverse 2 scenes. With `-s`, these print the figures of docs/traffic.md."""

import time
from collections import defaultdict

import numpy as np
import pytest

from hardmile.engine.logs import find_logs
from hardmile.engine.scene.constraints import Constraint, MetaAction, RolloutRequest, SpeedIntent
from hardmile.engine.traffic import RuleTraffic, label_meta_actions


@pytest.fixture(scope="module")
def scenes(real_data):
    return [entry.load() for entry in find_logs(str(real_data / "av2/train")).entries]


def drivers(scene):
    log = scene.tracks
    vehicles = np.flatnonzero(log.valid[:, :66].all(axis=1) & (log.categories == 0)).tolist()
    return [a for a in vehicles if log.speeds(a)[15] > 3 and scene.lanes.lanes_at(log.poses[a, 15])]


def requests_for(scene, span_s, **what):
    names = [scene.tracks.ids[agent] for agent in drivers(scene)]
    return [RolloutRequest(scene.ego, 15, (Constraint(name, 0, span_s, **what),)) for name in names]


def test_logs_replay_exactly(scenes):
    for scene in scenes:
        rollout = RuleTraffic().start(scene, [RolloutRequest(scene.ego, 15)])
        rollout.step(scene.tracks.steps - 1)
        for name in ("poses", "velocities", "valid"):
            np.testing.assert_array_equal(getattr(rollout.tracks(0), name), getattr(scene.tracks, name))


@pytest.mark.parametrize(
    ("kind", "span_s", "least_share"),
    [
        ("STATIONARY", 5, 0.95),
        ("KEEP_STRAIGHT", 5, 0.95),
        ("LANE_CHANGE", 4, 0.85),
        ("TURN", 30, 0.7),
        ("U_TURN", 30, 0.7),
        ("BYPASS", 8, 0.6),  # a bypass waits for oncoming traffic
    ],
)
def test_forced_actions_read_back(scenes, kind, span_s, least_share):
    traffic, outcomes = RuleTraffic(), []
    for scene in scenes:
        for action in (action for action in MetaAction if action.name.startswith(kind)):
            rollout = traffic.start(scene, requests_for(scene, span_s, action=action))
            rollout.step(15 + 10 * span_s)
            for row, agent in enumerate(drivers(scene)):
                if rollout.refusals[row] is None:
                    outcomes.append(
                        action in label_meta_actions(scene.lanes, rollout.tracks(row), agent)[15:]
                    )
    print(f"\n{kind}: {sum(outcomes)} of {len(outcomes)} read back")
    assert len(outcomes) >= 20
    assert np.mean(outcomes) >= least_share


def test_the_model_keeps_to_its_time_budget(scenes):
    traffic, times_ms = RuleTraffic(), defaultdict(list)

    def timed(name, count, function, *arguments):
        began = time.process_time()
        result = function(*arguments)
        times_ms[name].append(1e3 * (time.process_time() - began) / count)
        return result

    for scene in scenes:
        if requests := requests_for(scene, 3, speed=SpeedIntent.HARD_BRAKE):
            rows = len(requests)
            timed("scene", 1, traffic.start, scene, [])
            rollout = timed("start", rows, traffic.start, scene, requests)
            rollout.step(15)
            rollout = timed("fork", rows, rollout.fork, range(rows))
            timed("50 steps", rows, rollout.step, 50)
            tracks = timed("tracks", 1, rollout.tracks, 0)
            timed("label", 1, label_meta_actions, scene.lanes, tracks, drivers(scene)[0])
    median_ms = {name: round(float(np.median(values)), 3) for name, values in times_ms.items()}
    print(f"\n{median_ms} ms")
    assert median_ms["50 steps"] < 0.7
    assert median_ms["start"] < 0.5
    assert median_ms["label"] < 0.3
