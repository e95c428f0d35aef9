"""An evaluation from start to end. The job runs the same steps, with the cases spread over Ray."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hardmile.engine.logs import LogEntry
from hardmile.engine.storage import Folder, HardmileError
from hardmile.engine.world_model.loading import require_extra

from .detector import Detector
from .examiner import VIDEOS, Examiner, Measured
from .exhibits import SHEET, write_sheet
from .features import StandIn
from .footage import Footage, LogFootage, TownFootage
from .reading import HEIGHT, WIDTH
from .settings import NO_FEATURES, Settings
from .summary import summarise

SUMMARY = "summary.json"


def evaluate_world(
    out: str | Path, weights: str = "tiny", device: str = "cpu", logs: Sequence[LogEntry] = (), **keys: Any
) -> dict[str, Any]:
    """`keys` are those of `Settings`. Each of `logs` must load, and have pictures."""
    folder = Folder.at(out)
    settings, notes = runnable(Settings(**keys))
    examiner, footage = Examiner(weights, device, settings, folder), footage_of(logs, settings.seed)
    examiner.load()
    clear(folder)
    detector = fit_detector(footage, settings)
    results = [examiner.measure(footage, detector, number) for number in range(settings.clips)]
    summary = {"weights_digest": examiner.model.digest, "notes": notes, **conclude(folder, results, settings)}
    folder.write_json(SUMMARY, summary)
    return summary


def clear(out: Folder) -> None:
    """Removes an earlier run's results."""
    for name in (SUMMARY, SHEET):
        out.remove(name)
    for folder in (out / name for name in VIDEOS.values()):
        for name in folder.names(".mp4"):
            folder.remove(name)


def runnable(settings: Settings) -> tuple[Settings, list[str]]:
    """The settings that can be run here, and what they leave out."""
    require_extra(*["av"] * settings.videos)
    if settings.features != NO_FEATURES:
        try:
            StandIn(settings.features, "cpu")
        except HardmileError as error:
            return replace(settings, features=NO_FEATURES), [f"No stand-in feature distances: {error}."]
    return settings, []


def footage_of(logs: Sequence[LogEntry], seed: int) -> Footage:
    return LogFootage(logs, seed) if logs else TownFootage(seed)


def fit_detector(footage: Footage, settings: Settings) -> Detector:
    return Detector.fitted(footage.other_clips(HEIGHT, WIDTH), settings.seed, settings.detector_steps)


def conclude(out: Folder, results: Iterable[Measured | None], settings: Settings) -> dict[str, Any]:
    measured = [each for each in results if each]
    if not measured:
        raise HardmileError(
            "no clip has the ego at 3 to 15 m/s and a vehicle that can be moved in plain view; "
            "give more scenes or clips=, or fewer frames="
        )
    write_sheet(out, [each.strip for each in measured])
    return summarise(measured, settings)
