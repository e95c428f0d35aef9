"""A whole training run: its start, its clips, its length, and its held-out loss before and after."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hardmile.engine.learning import OWN, Rank
from hardmile.engine.logs import LogEntry
from hardmile.engine.storage import HardmileError

from .clips import Clips, pictured_steps
from .conventions import Conventions
from .held_out import divided, held_out_losses
from .model import WorldModel
from .presets import Preset, Stage
from .recipe import WorldRecipe

_RATE_LOGS = 16
_OTHER_TOWNS = 500_000  # added to the seed


def resized(preset: Preset, steps: int | None, vae_steps: int | None) -> Preset:
    """`steps` is of both stages, which share it as the preset's do unless `vae_steps` is given."""
    least_vae, whole = int(preset.vae.from_scratch), preset.vae.steps + preset.flow.steps
    if vae_steps is None:
        vae_steps = max((steps or whole) * preset.vae.steps // whole, least_vae)
    if vae_steps < least_vae:
        raise HardmileError("vae_steps=0 would leave the VAE untrained; it needs start= with trained weights")
    flow_steps = preset.flow.steps if steps is None else steps - vae_steps
    if flow_steps < 1:
        raise HardmileError(f"steps={steps} counts both stages, so it must be above the VAE's {vae_steps}")
    return replace(preset, vae=_lasting(preset.vae, vae_steps), flow=_lasting(preset.flow, flow_steps))


def _lasting(stage: Stage, steps: int) -> Stage:
    warm_up = stage.warm_up_steps * min(steps, stage.steps) // stage.steps
    return replace(stage, steps=steps, warm_up_steps=max(warm_up, 1))


def picture_rate(logs: Sequence[LogEntry]) -> int:
    """The commonest number of steps between pictures, in logs spread over the list."""
    gaps: Counter[int] = Counter()
    for entry in logs[:: -(-len(logs) // _RATE_LOGS)]:
        gaps.update(np.diff(pictured_steps(entry.load(for_planning=False))[1]).tolist())
    return gaps.most_common(1)[0][0]


@dataclass(frozen=True)
class Plan:
    """Small and picklable. Each worker calls it for its recipe."""

    name: str  # the preset's
    preset: Preset
    start: Callable[..., WorldModel]  # takes `device`
    town: Callable[[int], Clips]  # takes a seed
    town_prompt: str
    seed: int

    def __call__(self, rank: Rank, logs: Sequence[LogEntry]) -> "MeasuredRecipe":
        model = self.start(device=rank.device)
        conventions = replace(self.preset.conventions, text_encoder=model.conventions.text_encoder)
        clips: tuple[Clips, Clips]
        if logs:
            clips = divided(logs, self.seed)
            conventions = replace(conventions, frame_steps=picture_rate(logs), prompt=Conventions.prompt)
        else:
            clips = self.town(self.seed), self.town(self.seed + _OTHER_TOWNS)
            conventions = replace(conventions, prompt=self.town_prompt)
        model.notes["preset"] = self.name
        return MeasuredRecipe(model, replace(self.preset, conventions=conventions), *clips, self.seed, rank)


class MeasuredRecipe(WorldRecipe):
    def __init__(
        self, model: WorldModel, preset: Preset, clips: Clips, held_out: Clips, seed: int, rank: Rank
    ) -> None:
        super().__init__(model, preset, clips, seed, rank)
        self._held_out, self._measured = held_out, dict[str, dict[str, float]]()

    def step(self, step: int) -> dict[str, float]:
        if step == 0:  # still with the prompt that the start knows, which is fair to it
            self._measure("before")
        self.model.conventions = self._preset.conventions
        losses = super().step(step)
        if step == self.steps - 1:
            self._measure("after")
        return losses

    def _measure(self, when: str) -> None:
        shape = replace(self._preset.flow.buckets[0].shape, views=1)
        losses = held_out_losses(self.model, self._held_out, shape, self._rank)
        if self._preset.vae.steps:
            del losses["flow"]
        self._measured[when] = losses

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {"held_out": dict(self._measured)}
        if "share" in state["optimiser"]:
            state[OWN] = state.pop("optimiser")
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"optimiser": state[OWN]} if OWN in state else state)
        self._measured, self.model.conventions = dict(state["held_out"]), self._preset.conventions
