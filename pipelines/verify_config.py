"""The settings of `hardmile verify`."""

from dataclasses import dataclass, field

from .config import MISSING, ClusterConfig


@dataclass
class VerifyConfig:
    run: str = MISSING
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
