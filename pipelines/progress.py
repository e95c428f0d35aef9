"""What a job prints while it runs."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from rich import progress
from rich.console import Console

from hardmile.engine.shards import UnitRecord

if TYPE_CHECKING:  # it imports torch
    from hardmile.engine.learning import Report

_LINE_EVERY_S = 10.0


def say(text: str) -> None:
    print(text, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown_losses(losses: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in losses.items())


class Bar:
    """A bar on a terminal; in a log file, a line now and then."""

    def __init__(self, text: str, total: int | None, *more: progress.ProgressColumn) -> None:
        self.last_line = time.monotonic()
        console = Console()
        columns = (progress.BarColumn(), progress.TextColumn("{task.description}"), *more)
        self.bar = progress.Progress(*columns, console=console, disable=not console.is_terminal)
        self.task = self.bar.add_task(text, total=total)

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def show(self, text: str, done: int, total: int) -> None:
        self.bar.update(self.task, completed=done, total=total, description=text)
        if self.bar.disable and (done == total or time.monotonic() - self.last_line > _LINE_EVERY_S):
            self.last_line = time.monotonic()
            say(text)


class TrainingProgress(Bar):
    def __init__(self) -> None:
        super().__init__("starting", None)
        self.first: Report | None = None

    def advance(self, report: "Report") -> None:
        # The first steps also prepare data, so the rate is taken from there on.
        first = self.first = self.first or report
        text = f"step {report.step:,} of {report.steps:,}"
        if report is not first:
            step_s = (report.seconds - first.seconds) / (report.step - first.step)
            text += f", {timedelta(seconds=round(step_s * (report.steps - report.step)))} left"
        self.show(f"{text}; {shown_losses(report.losses)}", report.step, report.steps)


class Progress(Bar):
    def __init__(self, job: str, units: int, earlier: Sequence[UnitRecord]) -> None:
        self.job, self.units, self.done = job, units, 0
        self.counts: Counter[str] = Counter()
        for record in earlier:
            self._count(record)
        super().__init__(self._describe(), units, progress.TimeRemainingColumn())

    def advance(self, record: UnitRecord) -> None:
        self.done += 1
        self._count(record)
        self.show(self._describe(), self.done, self.units)

    def _count(self, record: UnitRecord) -> None:
        self.counts.update(failures=record.failure_kinds.total(), samples=record.counts["samples"])
        self.counts.update(
            plans=record.counts["windows_planned"], planner_errors=record.rejected["planner_error"]
        )

    def _describe(self) -> str:
        shown = {"mine": ("failures",), "generate": ("failures", "samples")}.get(self.job, ())
        return ", ".join(
            [f"{self.done:,} of {self.units:,} scenes", *(f"{self.counts[k]:,} {k}" for k in shown)]
        )
