"""What a job prints while it runs."""

import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Self

from rich import progress
from rich.console import Console

from hardmile.engine.shards import UnitRecord

if TYPE_CHECKING:  # it imports torch
    from hardmile.engine.learning import Report

_LINE_EVERY_S = 10.0
_RECENT_SCENES = 2000


def say(text: str) -> None:
    print(text, flush=True)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def shown_losses(losses: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in losses.items())


class Bar:
    """A bar on a terminal; in a log file, a line now and then."""

    def __init__(self, text: str, total: int | None) -> None:
        self.last_line = time.monotonic()
        console = Console()
        columns = (progress.BarColumn(), progress.TextColumn("{task.description}"))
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
        # The rate is of the last scenes only, as the cluster grows and shrinks.
        self._recent = deque([(time.monotonic(), 0, self.counts["samples"])], _RECENT_SCENES)
        super().__init__(self._describe(), units)

    def advance(self, record: UnitRecord | None) -> None:
        self.done += 1
        if record:
            self._count(record)
        self._recent.append((time.monotonic(), self.done, self.counts["samples"]))
        self.show(f"{self._describe()}; {self._pace()}", self.done, self.units)

    def _count(self, record: UnitRecord) -> None:
        self.counts.update(failures=record.failure_kinds.total(), samples=record.counts["samples"])

    def _describe(self) -> str:
        shown = {"mine": ("failures",), "generate": ("failures", "samples")}.get(self.job, ())
        return ", ".join(
            [f"{self.done:,} of {self.units:,} scenes", *(f"{self.counts[k]:,} {k}" for k in shown)]
        )

    def _pace(self) -> str:
        seconds, scenes, samples = (b - a for a, b in zip(self._recent[0], self._recent[-1], strict=True))
        amount, noun = (samples, "samples") if self.job == "generate" else (scenes, "scenes")
        left = timedelta(seconds=round(seconds / scenes * (self.units - self.done)))
        return f"{3600 * amount / seconds:,.0f} {noun} an hour" + f", {left} left" * (self.done < self.units)
