"""`hardmile evaluate`: a traffic model on logs, beside its baselines; or the world model."""

import time
from dataclasses import dataclass
from typing import Any

from hardmile.actors.embedded_ray import connected_ray
from hardmile.actors.stages import Resident
from hardmile.engine.evaluation import Tally, measure_scene, measure_top_up, plan_top_up, summarise
from hardmile.engine.logs import LogEntry
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.storage import BadInput, Folder
from hardmile.engine.storage.claim import only_writer
from hardmile.engine.world_model.loading import require_extra

from .config import TrafficConfig
from .evaluate_config import EvaluateConfig
from .evaluate_shared import SUMMARY, Judges, find_scenes, usable
from .evaluate_tables import tables
from .models import resident_traffic
from .progress import counted, say
from .resuming import run_manifest, stored_manifest
from .settings import resolve


def evaluate(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    config = resolve(EvaluateConfig, settings)
    if config.model == "world":
        require_extra("cv2")
        from .evaluate_world import run_world_evaluation

        return run_world_evaluation(config)
    return run_evaluation(config, *resident_traffic(TrafficConfig(config.model, config.weights)))


def run_evaluation(config: EvaluateConfig, model: Resident[Any], digest: str | None) -> dict[str, Any]:
    """`model` is a TrafficModel with `drives`, those that it was trained on."""
    started, out, entries = time.perf_counter(), Folder.at(config.out), find_scenes(config)
    with only_writer(out) as out:
        stored_manifest(out, "evaluate", {SUMMARY})
        with connected_ray(config.cluster.address):
            judges = Judges(_Judge(config.model, model, config.seed), config.cluster.workers, len(entries))
            try:
                readable, skipped = usable(entries, judges.map("inspect", entries, "scenes checked"))
                results = judges.map("measure", readable, "scenes measured")
                top_up = list(plan_top_up(results).items())
                results += judges.map("top_up", top_up, "town scenes measured, for the rare actions")
            finally:
                judges.close()
        summary = {
            "model": config.model,
            "weights_digest": digest,
            "scenes_read": len(readable),
            "scenes_skipped": skipped.total(),
            "skipped": dict(skipped.most_common()),
            "town_scenes": len(top_up),
            "seconds": round(time.perf_counter() - started, 2),
            **summarise(results, config.model),
        }
        out.write_json("run.json", run_manifest("evaluate", config, {"weights": digest, "seed": config.seed}))
        out.write_json(SUMMARY, summary)
    say(f"\n{tables(summary)}\n")
    say(
        f"Evaluated {config.model} on {counted(len(readable), 'scene')} ({skipped.total():,} skipped) "
        f"in {summary['seconds']:,.0f} s. All counts: {out / SUMMARY}"
    )
    return summary


@dataclass
class _Judge:
    """An actor that keeps the model resident."""

    name: str
    resident: Resident[Any]
    seed: int

    def inspect(self, entry: LogEntry) -> BadInput | bool:
        """Why the scene cannot be read, or else whether the model was trained on its drive."""
        try:
            drive = entry.load().drive
        except BadInput as error:
            return error
        return drive in self.resident.model.drives

    def measure(self, entry: LogEntry) -> Tally:
        return measure_scene(entry.load(), {self.name: self.resident.model}, self.seed)

    def top_up(self, item: tuple[int, list[MetaAction]]) -> Tally:
        return measure_top_up(*item, {self.name: self.resident.model}, self.seed)
