"""The options of `hardmile submit`. docs/clusters.md describes them."""

import re
from dataclasses import dataclass, field


@dataclass
class SubmitConfig:
    address: str | None = None
    id: str | None = None
    detach: bool = False
    include: list[str] = field(default_factory=list)
    pip: str | None = None
    env: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.id is not None and not re.fullmatch(r"\w[\w.-]{0,99}", self.id, re.ASCII):
            raise ValueError(f"id={self.id} must be up to 100 letters, digits, dots, dashes and underscores")
        if any("=" in name for name in self.env):
            raise ValueError("env= takes the names of variables, whose values are read from the environment")
