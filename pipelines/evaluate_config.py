"""The settings of `hardmile evaluate`."""

from dataclasses import dataclass

from .config import ModelJobConfig


@dataclass
class EvaluateConfig(ModelJobConfig):
    weights: str | None = None
