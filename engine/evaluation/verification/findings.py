"""What is wrong, and where."""

from collections import Counter
from dataclasses import dataclass, field

_MOST_KEPT = 10  # of one kind in one shard; the rest are only counted


@dataclass(frozen=True)
class Problem:
    file: str  # in the run's folder
    kind: str  # a fixed key that the summary counts by
    cause: str
    row: int | None = None  # in the file, from 0

    def __str__(self) -> str:
        return f"{self.file}{'' if self.row is None else f', row {self.row}'}: {self.cause}"


@dataclass
class Problems:
    kept: list[Problem] = field(default_factory=list)
    kinds: Counter[str] = field(default_factory=Counter)

    def add(self, file: str, kind: str, cause: str, row: int | None = None) -> None:
        self.kinds[kind] += 1
        if self.kinds[kind] <= _MOST_KEPT:
            self.kept.append(Problem(file, kind, cause, row))

    def merge(self, other: "Problems") -> None:
        self.kept += other.kept
        self.kinds += other.kinds


def brief(error: Exception) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
