"""Sums that merge over scenes."""

from collections.abc import Iterable
from typing import Any, Self


class Tally:
    """Numbers and histograms, each under a path such as ("reaction", "rules", "hits")."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], Any] = {}

    @classmethod
    def merged(cls, tallies: Iterable[Self]) -> Self:
        total = cls()
        for tally in tallies:
            for (*path, name), amount in tally._sums.items():
                total.add(*path, **{name: amount})
        return total

    def add(self, *path: str, **amounts: Any) -> None:
        for name, amount in amounts.items():
            self._sums[*path, name] = self._sums.get((*path, name), 0) + amount

    def nested(self) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for (*path, name), amount in self._sums.items():
            branch = tree
            for key in path:
                branch = branch.setdefault(key, {})
            branch[name] = amount
        return tree
