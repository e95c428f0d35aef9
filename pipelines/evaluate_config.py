"""The settings of `hardmile evaluate`."""

from dataclasses import dataclass
from typing import Any

from .config import ModelJobConfig, at_least

_LEAST = {"clips": 1, "frames": 5, "detector_steps": 10}
_WORLD_KEYS = (*_LEAST, "ablations", "features", "inception", "i3d", "videos")


@dataclass
class EvaluateConfig(ModelJobConfig):
    logs: str | None = None  # type: ignore[assignment]
    weights: str | None = None
    # For model=world. None leaves the default of `evaluation.world.settings`, which is slow to import.
    gpus: float = 0.0
    clips: int | None = None
    frames: int | None = None
    ablations: bool | None = None
    detector_steps: int | None = None
    features: str | None = None
    inception: str | None = None
    i3d: str | None = None
    videos: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.gpus <= 1:
            raise ValueError(f"gpus={self.gpus} must be 0 to 1: the share of a GPU that each worker takes")
        given = self.world_keys()
        if self.model == "behavior_flow":
            if self.logs is None:
                raise ValueError("missing logs=")
            if unused := [*given, *["gpus"] * bool(self.gpus)]:
                raise ValueError(f"model=behavior_flow has no use for {unused[0]}=; pass model=world")
        for key in _LEAST.keys() & given.keys():
            at_least(given[key], _LEAST[key], key)
        if not self.logs and (
            narrowing := [key for key in ("scenes", "split", "maps") if getattr(self, key)]
        ):
            raise ValueError(f"{narrowing[0]}= needs logs=")

    def world_keys(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _WORLD_KEYS if getattr(self, key) is not None}
