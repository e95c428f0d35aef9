"""`hardmile evaluate model=world`: whether each control works, and leaves the others alone."""

import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from hardmile.actors.embedded_ray import connected_ray
from hardmile.engine.evaluation.world.detector import Detector
from hardmile.engine.evaluation.world.examiner import VIDEOS, Examiner, Measured
from hardmile.engine.evaluation.world.exhibits import SHEET
from hardmile.engine.evaluation.world.footage import Footage
from hardmile.engine.evaluation.world.running import clear, conclude, fit_detector, footage_of, runnable
from hardmile.engine.evaluation.world.settings import NO_FEATURES, Settings
from hardmile.engine.logs import LogEntry
from hardmile.engine.storage import BadInput, Folder
from hardmile.engine.storage.claim import only_writer
from hardmile.engine.world_model.clips import pictured_steps

from .evaluate_config import EvaluateConfig
from .evaluate_shared import SUMMARY, Judges, find_scenes, usable
from .evaluate_world_tables import tables
from .progress import counted, say
from .resuming import run_manifest, stored_manifest


def run_world_evaluation(config: EvaluateConfig) -> dict[str, Any]:
    started, out, entries = time.perf_counter(), Folder.at(config.out), find_scenes(config)
    skipped: Counter[str] = Counter()
    with only_writer(out) as out:
        stored_manifest(out, "evaluate", {SUMMARY, SHEET, *VIDEOS.values()})
        keys = config.world_keys()
        keys |= {key: _located(keys[key]) for key in keys.keys() & {"features", "inception", "i3d"}}
        settings, notes = runnable(Settings(config.seed, **keys))
        judge = _Judge(_located(config.weights or "tiny"), "cuda" if config.gpus else "cpu", settings, out)
        with (
            connected_ray(config.cluster.address),
            closing(Judges(judge, config.cluster.workers, settings.clips, config.gpus)) as judges,
        ):
            (digest,) = judges.map("digest", [None], "models loaded")
            if entries:
                entries, skipped = usable(entries, judges.map("inspect", entries, "scenes checked"))
            # Before any clip is written, so that a run that is cut short can start again in its folder.
            clear(out)
            out.write_json(
                "run.json", run_manifest("evaluate", config, {"weights": digest, **asdict(settings)})
            )
            footage = footage_of(entries, settings.seed)
            (detector,) = judges.map("fit", [footage], "vehicle detectors fitted")
            cases = [(footage, detector, number) for number in range(settings.clips)]
            results = judges.map("examine", cases, "clips measured")
        found = conclude(out, results, settings)
        summary = {
            "model": config.model,
            "weights_digest": digest,
            "scenes_read": len(entries) or found["clips"],
            "scenes_skipped": skipped.total(),
            "skipped": dict(skipped.most_common()),
            "seconds": round(time.perf_counter() - started, 2),
            "notes": notes,
            **found,
        }
        out.write_json(SUMMARY, summary)
    say("\n".join(["", tables(summary), "", *notes]))
    say(
        f"Evaluated the world model on {counted(found['clips'], 'clip')} of {settings.clips:,} asked for, "
        f"in {summary['seconds']:,.0f} s. All figures: {out / SUMMARY}. Frames: {out / SHEET}"
    )
    return summary


def _located(name: str) -> str:
    """A local file's whole path, as workers may have another working folder. Other names stay as they are."""
    return Folder.at(name).path if name not in ("tiny", NO_FEATURES) and Path(name).exists() else name


@dataclass
class _Judge(Examiner):
    def digest(self, _: None) -> str:
        self.load()
        return self.model.digest

    def inspect(self, entry: LogEntry) -> BadInput | bool:
        """Why the scene cannot be used, or else whether the model was trained on its drive."""
        try:
            pictured_steps(scene := entry.load(for_planning=False))
        except BadInput as error:
            return error
        return self.trained_on(scene.drive)

    def fit(self, footage: Footage) -> Detector:
        return fit_detector(footage, self.settings)

    def examine(self, case: tuple[Footage, Detector, int]) -> Measured | None:
        return self.measure(*case)
