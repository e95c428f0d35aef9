"""Finds the scenes under a path."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .argoverse_forecasting import ForecastingEntry
from .entry import LogEntry


@dataclass(frozen=True)
class Logs:
    entries: list[LogEntry]
    notes: list[str]


def find_logs(path: Any, *, scenes: Any = ()) -> Logs:
    files = sorted(Path(path).expanduser().resolve().rglob("scenario_*.parquet"), key=lambda file: file.name)
    entries = [ForecastingEntry(file.stem[9:], str(file), file.parent.parent.name) for file in files]
    return Logs([entry for entry in entries if not scenes or entry.scene_id in scenes], [])
