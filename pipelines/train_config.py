"""The settings of `hardmile train`."""

from dataclasses import dataclass

from .config import ModelJobConfig, at_least


@dataclass
class TrainConfig(ModelJobConfig):
    logs: str | None = None  # type: ignore[assignment]
    preset: str | None = None
    start: str | None = None
    steps: int | None = None
    vae_steps: int | None = None
    checkpoint_every_s: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self.seed, 0, "seed")
        if self.model == "behavior_flow":
            self.preset = self.preset or "cpu"
        if self.checkpoint_every_s is not None:
            at_least(self.checkpoint_every_s, 0, "checkpoint_every_s")
        if self.vae_steps is not None:
            at_least(self.vae_steps, 0, "vae_steps")
            if self.model != "world":
                raise ValueError("vae_steps= needs model=world")
        if self.steps is not None:
            at_least(self.steps, 1, "steps")
        for key in ("scenes", "split", "maps"):
            if getattr(self, key) and not self.logs:
                raise ValueError(f"{key}= needs logs=")
