"""Spends a Unit's budget of attempts over its seeds, until it has enough distinct variants."""

from collections import Counter
from collections.abc import Iterator
from itertools import count, cycle
from math import ceil

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene

from .proposals import Editor
from .selection import is_near_duplicate, outline
from .simulation import Attempt, simulate
from .surroundings import Surroundings
from .unit import Refusal, Seed, Unit, Variant

_BATCH = 16
_SPARE = 1.25  # made beyond the quota, so that those which the planner passes can be left out
_ATTEMPTS_PER_SAMPLE = 8
_LEAST_ATTEMPTS = 64
_ATTEMPTS_PER_SEED = 64


def vary(unit: Unit, scene: Scene, editor: Editor, traffic: TrafficModel, seed: int) -> None:
    seeds = [one for one in unit.seeds if editor.applies_to(scene, one)]
    wanted = ceil(unit.record.quota * _SPARE)
    budget = min(_ATTEMPTS_PER_SAMPLE * unit.record.quota + _LEAST_ATTEMPTS, _ATTEMPTS_PER_SEED * len(seeds))
    queues = _queues(seeds, seed, unit)
    made, tried = Counter(unit.earlier.kinds), Counter[str]()
    surroundings: dict[Seed, Surroundings] = {}
    outlines = {key: list(earlier) for key, earlier in unit.earlier.outlines.items()}
    numbers = count()

    while len(unit.variants) < wanted and tried.total() < budget:
        attempts, planned = [], Counter(made)
        for _ in range(min(_BATCH, 2 * (wanted - len(unit.variants)), budget - tried.total())):
            # The kind with the fewest samples goes next; one that keeps being refused slowly gives way.
            kind = min(queues, key=lambda kind: planned[kind] + tried[kind] / _ATTEMPTS_PER_SAMPLE)
            planned[kind] += 1
            tried[kind] += 1
            mined, rng = next(queues[kind]), keyed_rng("edit", seed, *unit.key, next(numbers))
            if mined not in surroundings:
                surroundings[mined] = Surroundings(scene, mined)
            edit = editor.propose(surroundings[mined], rng)
            if isinstance(edit, str):
                unit.reject("simulate", "no_edit_fits", edit, mined.window)
            else:
                attempts.append(Attempt(surroundings[mined], edit, int(rng.integers(2**31))))
        if attempts:
            simulate(scene, traffic, attempts)
        unit.record.counts["rollouts"] += len(attempts)

        for attempt in attempts:
            mined, outcome = attempt.around.seed, attempt.outcome
            if isinstance(outcome, Variant):
                snapshot, key = (
                    outcome.snapshot,
                    (attempt.around.ego_id, mined.window.step, attempt.edit.name),
                )
                shape = outline(
                    snapshot.world_from_ego, outcome.label.trajectory, snapshot.agents, attempt.edit.agents
                )
                if not is_near_duplicate(shape, outlines.setdefault(key, [])):
                    outlines[key].append(shape)
                    unit.variants.append(outcome)
                    made[mined.diagnosis.kind.value] += 1
                    continue
                outcome = Refusal("near_duplicate", "")
            assert outcome is not None
            unit.reject("simulate", outcome.reason, outcome.cause, mined.window, edit=attempt.edit.name)


def _queues(seeds: list[Seed], seed: int, unit: Unit) -> dict[str, Iterator[Seed]]:
    """For each kind, its seeds in a shuffled order, again and again."""
    by_kind: dict[str, list[Seed]] = {}
    for index in keyed_rng("order", seed, *unit.key).permutation(len(seeds)):
        by_kind.setdefault(seeds[index].diagnosis.kind.value, []).append(seeds[index])
    return {kind: cycle(members) for kind, members in by_kind.items()}
