"""Forces meta-actions, and reads them back as the gates do."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from hardmile.engine.editing.read_back import ReadBack
from hardmile.engine.editing.unit import Edit
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene
from hardmile.engine.scene.tracks import Tracks

from .feasibility import Case, Feasibility
from .gaps import gaps_m
from .present import Present, case_steps

_CASES_A_SCENE = 3  # of one action, so that no busy scene decides its rate


def find_cases(scene: Scene, actions: Collection[MetaAction] = tuple(MetaAction)) -> list[Case]:
    """The same cases for every model and seed. No vehicle is asked for one action twice."""
    judges = [Feasibility(Present(scene, step)) for step in case_steps(scene)]
    candidates = [(judge, agent) for judge in judges for agent in judge.settled_drivers()]
    cases: list[Case] = []
    for action in actions:
        chosen: dict[str, Case] = {}
        for index in keyed_rng("cases", scene.id, action.name).permutation(len(candidates)):
            judge, agent = candidates[index]
            name = judge.present.log.ids[agent]
            if len(chosen) < _CASES_A_SCENE and name not in chosen and (case := judge.case(agent, action)):
                chosen[name] = case
        cases += chosen.values()
    return cases


def force(model: TrafficModel, cases: Sequence[Case], seed: int) -> list[tuple[Case, dict[str, int]]]:
    """Each case with its counts."""
    batches = defaultdict(list)
    for case in cases:
        batches[case.present, case.span_s].append(case)
    outcomes = []
    for (present, span_s), batch in batches.items():
        rows = [(*case.props, present.alive(case.agent, span_s), case.forced) for case in batch]
        for case, tracks in zip(batch, present.roll(model, rows, span_s, seed), strict=True):
            outcomes.append((case, _count(case, tracks)))
    return outcomes


def _count(case: Case, tracks: Tracks | None) -> dict[str, int]:
    realised = touched = False
    if tracks is not None:
        scene, edit = case.present.scene, Edit(case.action.name, (case.forced,))
        realised = ReadBack(scene.lanes, case.present.log, tracks, scene.ego, edit).unmet() is None
        touched = bool((gaps_m(tracks, case.agent) <= 0).any())
    return {
        "asked": 1,
        "refused": int(tracks is None),
        "accepted": int(tracks is not None),
        "realised": int(realised),
        "touched": int(touched),
    }
