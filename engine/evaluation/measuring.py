"""Runs the measurements on one scene."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene
from hardmile.engine.town import LAYOUTS, make_town_scene
from hardmile.engine.town.layouts import signalled_crossroads
from hardmile.engine.traffic import RuleTraffic

from .controllability import find_cases, force
from .feasibility import Case
from .population import compare_populations
from .present import HORIZON_STEPS, Present, case_steps, forecast_presents
from .reaction import stop_leaders
from .realism import compare_futures
from .speed import time_rollouts
from .staging import U_TURNS, staged_u_turns
from .tally import Tally

PARTS = ("controllability", "reaction", "realism", "population", "speed")
LEAST_CASES = 20
TOP_UP_SEED = 7_654_321  # of the town; train on any other

_MOST_TOP_UP_SCENES = 2000
_SPEED_BATCH = 8

Models = Mapping[str, TrafficModel]


def measure_scene(scene: Scene, models: Models, seed: int = 0, parts: Collection[str] = PARTS) -> Tally:
    """`rules` is measured beside the given models."""
    if unknown := set(parts) - set(PARTS):
        raise ValueError(f"unknown parts {sorted(unknown)}; use any of {', '.join(PARTS)}")
    models, tally, presents = _with_rules(models), Tally(), forecast_presents(scene)
    if "controllability" in parts:
        _force_all(models, find_cases(scene), "logs", seed, tally)
    if "reaction" in parts:
        for step in case_steps(scene, HORIZON_STEPS):
            present = Present(scene, step)
            for name, model in models.items():
                tally.add("reaction", name, **stop_leaders(model, present, seed))
    if "realism" in parts:
        for present in presents:
            compare_futures(models, present, seed, tally)
    if "population" in parts and presents:
        compare_populations(models, scene, presents[0], seed, tally)
    if "speed" in parts and presents:
        for name, model in models.items():
            time_rollouts(model, presents[0], 1, seed)  # loads the kernels
            tally.add("speed", name, **time_rollouts(model, presents[0], _SPEED_BATCH, seed))
    return tally


def plan_top_up(results: Iterable[Tally], least: int = LEAST_CASES) -> dict[int, list[MetaAction]]:
    """The town scenes, by index, and the actions in each, that bring every action to `least` cases."""
    hosted = Tally.merged(results).nested().get("cases", {})
    counts = Counter({action: hosted.get(action.name, 0) for action in MetaAction})
    plan = {}
    for index in range(_MOST_TOP_UP_SCENES):
        if not (short := [action for action in MetaAction if counts[action] < least]):
            break
        if set(short) <= set(U_TURNS) and LAYOUTS[index % len(LAYOUTS)] is not signalled_crossroads:
            continue  # the others are seldom wide enough for a U-turn lane
        if found := [case.action for case in _town_cases(index, short)]:
            counts.update(found)
            plan[index] = sorted(set(found))
    return plan


def measure_top_up(index: int, actions: Collection[MetaAction], models: Models, seed: int = 0) -> Tally:
    """One item of `plan_top_up`."""
    tally = Tally()
    _force_all(_with_rules(models), _town_cases(index, actions), "town", seed, tally)
    return tally


def _town_cases(index: int, actions: Collection[MetaAction]) -> list[Case]:
    scene, others = make_town_scene(TOP_UP_SEED, index), [a for a in actions if a not in U_TURNS]
    return (find_cases(scene, others) if others else []) + staged_u_turns(scene, actions)


def _with_rules(models: Models) -> Models:
    return models if "rules" in models else {**models, "rules": RuleTraffic()}


def _force_all(models: Models, cases: list[Case], maps: str, seed: int, tally: Tally) -> None:
    tally.add("cases", **Counter(case.action.name for case in cases))
    for name, model in models.items():
        for case, counts in force(model, cases, seed):
            tally.add("controllability", name, case.action.name, maps, **counts)
