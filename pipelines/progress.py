"""What a job prints while it runs."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

from rich import progress
from rich.console import Console

from hardmile.engine.shards import UnitRecord

_LINE_EVERY_S = 10.0


def say(text: str) -> None:
    print(text, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Progress:
    """A bar on a terminal; in a log file, a line now and then."""

    def __init__(self, job: str, units: int, earlier: Sequence[UnitRecord]) -> None:
        self.job, self.units, self.done = job, units, 0
        self.counts: Counter[str] = Counter()
        for record in earlier:
            self._count(record)
        self.last_line = time.monotonic()
        console = Console()
        columns = (
            progress.BarColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(),
        )
        self.bar = progress.Progress(*columns, console=console, disable=not console.is_terminal)
        self.task = self.bar.add_task(self._describe(), total=units)

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def advance(self, record: UnitRecord) -> None:
        self.done += 1
        self._count(record)
        self.bar.update(self.task, advance=1, description=self._describe())
        if self.bar.disable and (
            self.done == self.units or time.monotonic() - self.last_line > _LINE_EVERY_S
        ):
            self.last_line = time.monotonic()
            say(self._describe())

    def _count(self, record: UnitRecord) -> None:
        self.counts.update(failures=record.failure_kinds.total(), samples=record.counts["samples"])
        self.counts.update(
            plans=record.counts["windows_planned"], planner_errors=record.rejected["planner_error"]
        )

    def _describe(self) -> str:
        shown = {"ingest": (), "mine": ("failures",), "generate": ("failures", "samples")}[self.job]
        return ", ".join(
            [f"{self.done:,} of {self.units:,} scenes", *(f"{self.counts[k]:,} {k}" for k in shown)]
        )
