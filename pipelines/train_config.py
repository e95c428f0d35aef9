"""The settings of `hardmile train`."""

from dataclasses import dataclass

from .config import ModelJobConfig, at_least


@dataclass
class TrainConfig(ModelJobConfig):
    logs: str | None = None  # type: ignore[assignment]
    preset: str = "cpu"
    start: str | None = None
    steps: int | None = None
    checkpoint_every_s: float = 30.0

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self.seed, 0, "seed")
        at_least(self.checkpoint_every_s, 0, "checkpoint_every_s")
        if self.steps is not None:
            at_least(self.steps, 1, "steps")
        for key in ("scenes", "split", "maps"):
            if getattr(self, key) and not self.logs:
                raise ValueError(f"{key}= needs logs=")
