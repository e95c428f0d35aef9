"""Spends a Unit's budget of attempts over its seeds, until it has enough distinct variants."""

from collections import Counter, deque
from itertools import count
from math import ceil

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene

from .bounds import REACH_M, AnyBounds
from .proposals import Editor
from .selection import clash, outline
from .simulation import Attempt, simulate
from .surroundings import Surroundings
from .unit import Outlines, Refusal, Seed, Unit, Variant

_BATCH_TRACKS = 4096  # over a batch's rows, which bounds its memory
_BATCH_ROWS = (8, 64)
_ATTEMPTS_PER_VARIANT = 6
_LEAST_ATTEMPTS = 64
_PATIENCE = 16  # a seed rests after this many refusals beyond what its variants have earned it
_LEAST_PER_SEED = 64


class _Turns:
    """Whose turn it is: the kind with the fewest variants, and that kind's seeds in rotation."""

    def __init__(self, seeds: list[Seed], earlier_kinds: Counter[str], most_per_seed: int) -> None:
        self.most_per_seed = most_per_seed
        self.queues: dict[str, deque[Seed]] = {}
        for seed in seeds:
            self.queues.setdefault(seed.diagnosis.kind.value, deque()).append(seed)
        self.share = Counter(earlier_kinds)  # variants made or under way
        self.tried, self.credit = Counter[Seed](), dict.fromkeys(seeds, _PATIENCE)

    def take(self) -> Seed | None:
        for kind in sorted(self.queues, key=self.share.__getitem__):
            queue = self.queues[kind]
            while queue:
                seed = queue.popleft()
                if self.credit[seed] > 0 and self.tried[seed] < self.most_per_seed:
                    queue.append(seed)
                    self.tried[seed] += 1
                    self.share[kind] += 1
                    return seed
        return None

    def settle(self, seed: Seed, made: bool) -> None:
        self.credit[seed] += _ATTEMPTS_PER_VARIANT if made else -1
        self.share[seed.diagnosis.kind.value] -= not made


def vary(
    unit: Unit,
    scene: Scene,
    editor: Editor,
    traffic: TrafficModel,
    oversample: float,
    seed: int,
    bounds: AnyBounds | None = None,
) -> None:
    """Makes `oversample` variants for each sample of the quota, so that selection has a choice.

    `bounds` are given where they will be rendered from a reconstruction, or by a world model.
    """
    seeds = []
    for one in (one for one in unit.seeds if editor.applies_to(scene, one)):
        if bounds is None or bounds.holds(one.window):
            seeds.append(one)
        elif not unit.earlier.mined:
            cause = f"the window's ego is over {REACH_M:g} m from where the pictures were taken"
            unit.reject("simulate", "out_of_bounds", cause, one.window)
    order = keyed_rng("order", seed, *unit.key).permutation(len(seeds))
    turns = _Turns(
        [seeds[index] for index in order], unit.earlier.kinds, max(unit.record.quota, _LEAST_PER_SEED)
    )
    wanted = ceil(unit.record.quota * oversample)
    budget = _ATTEMPTS_PER_VARIANT * wanted + _LEAST_ATTEMPTS
    outlines = {key: list(earlier) for key, earlier in unit.earlier.outlines.items()}
    surroundings: dict[Seed, Surroundings] = {}
    numbers = count()
    most_rows = min(max(_BATCH_TRACKS // len(scene.tracks), _BATCH_ROWS[0]), _BATCH_ROWS[1])

    while (missing := wanted - len(unit.variants)) > 0:
        # A learned model is slow on small batches, so each asks for all that the yield so far calls for.
        tried = turns.tried.total()
        room = min(most_rows, budget - tried, ceil(missing * (tried + 1) / (len(unit.variants) + 1)))
        batch = [mined for _ in range(room) if (mined := turns.take())]
        if not batch:
            break
        attempts = []
        for mined in batch:
            if mined not in surroundings:
                surroundings[mined] = Surroundings(scene, mined)
            rng = keyed_rng("edit", seed, *unit.key, next(numbers))
            edit = editor.propose(surroundings[mined], rng)
            if not isinstance(edit, str) and edit.swapped and bounds is None:
                edit = f"{edit.name}: `swap` needs a log with pictures and renderer=splat, or renderer=world"
            if isinstance(edit, str):
                unit.reject("simulate", "no_edit_fits", edit, mined.window)
                turns.settle(mined, made=False)
            else:
                attempts.append(Attempt(surroundings[mined], edit, int(rng.integers(2**31))))
        unit.record.counts["rollouts"] += len(attempts)

        for attempt, outcome in zip(attempts, simulate(scene, traffic, attempts), strict=True):
            if isinstance(outcome, Variant) and len(unit.variants) == wanted:
                outcome = Refusal("over_quota", "")
            elif isinstance(outcome, Variant):
                refusal = bounds.refusal(outcome) if bounds else None
                outcome = refusal or _unless_it_clashes(outcome, attempt.around.ego_id, outlines)
            mined = attempt.around.seed
            turns.settle(mined, made=isinstance(outcome, Variant))
            if isinstance(outcome, Variant):
                unit.variants.append(outcome)
            else:
                unit.reject("simulate", outcome.reason, outcome.cause, mined.window, edit=attempt.edit.name)


def _unless_it_clashes(variant: Variant, ego_id: str, outlines: Outlines) -> Variant | Refusal:
    """A variant that is kept joins `outlines`."""
    snapshot = variant.snapshot
    shape = outline(snapshot.world_from_ego, variant.label.trajectory, snapshot.agents, variant.edit.named)
    alike = outlines.setdefault((ego_id, variant.seed.window.step, variant.edit.name), [])
    if refusal := clash(shape, alike):
        return refusal
    alike.append(shape)
    return variant
