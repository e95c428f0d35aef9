"""Logged windows rendered as they were: as samples, and to tell an artefact from an edit's effect."""

from math import ceil

from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.scene.protocols import TrafficModel
from hardmile.engine.scene.scene import Scene

from .bounds import AnyBounds
from .simulation import Attempt, simulate
from .surroundings import Surroundings
from .unit import UNEDITED, Control, Unit, Variant
from .windows import Window, logged_snapshot

_SPARE = 1.25  # for those that coverage refuses
_BATCH = 8


def add_unedited(
    unit: Unit, scene: Scene, bounds: AnyBounds, traffic: TrafficModel, share: float, seed: int
) -> None:
    """Draws them from all well-driven windows, failed or not, and labels them as edits are labelled."""
    wanted = ceil(share * unit.record.quota * _SPARE) if unit.variants else 0
    seeds = [
        one
        for one in unit.seeds
        if bounds.holds(one.window)
        and (scene.tracks.ids[one.window.ego], one.window.step, UNEDITED.name) not in unit.earlier.outlines
    ]
    rng = keyed_rng("unedited", seed, *unit.key)
    order = rng.permutation(len(seeds)).tolist()
    while order and wanted > 0:
        batch, order = order[:_BATCH], order[_BATCH:]
        attempts = [Attempt(Surroundings(scene, seeds[k]), UNEDITED, int(rng.integers(2**31))) for k in batch]
        unit.record.counts["rollouts"] += len(attempts)
        for attempt, outcome in zip(attempts, simulate(scene, traffic, attempts), strict=True):
            if isinstance(outcome, Variant):
                outcome = bounds.refusal(outcome) or outcome
            if isinstance(outcome, Variant):
                unit.variants.append(outcome)
                wanted -= 1
            else:
                window = attempt.around.seed.window
                unit.reject("simulate", outcome.reason, outcome.cause, window, edit=UNEDITED.name)


def add_controls(unit: Unit, scene: Scene) -> None:
    """Gives each variant the log at its own present, or where that was not mined, at its window's."""
    mined, controls = {one.window for one in unit.seeds}, dict[Window, Control]()
    for variant in unit.variants:
        window = Window(variant.seed.window.ego, variant.present_step)
        window = window if window in mined else variant.seed.window
        if window not in controls:
            logged = logged_snapshot(scene, window)
            assert logged is not None, "mined windows are on a lane"
            controls[window] = Control(window.step, logged[0])
        variant.control = controls[window]
