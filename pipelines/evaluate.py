"""`hardmile evaluate`: a traffic model on logs, beside its baselines."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hardmile.actors.embedded_ray import embedded_ray, worker_environment
from hardmile.actors.stages import Resident
from hardmile.engine.evaluation import Tally, measure_scene, measure_top_up, plan_top_up, summarise
from hardmile.engine.logs import LogEntry, find_logs
from hardmile.engine.logs.search import some_of
from hardmile.engine.scene.constraints import MetaAction
from hardmile.engine.storage import BadInput, Folder, HardmileError

from .config import TrafficConfig
from .evaluate_config import EvaluateConfig
from .evaluate_tables import tables
from .models import resident_traffic
from .progress import Bar, counted, say
from .resuming import only_writer, run_manifest, stored_manifest
from .settings import resolve

_SUMMARY = "summary.json"
_SKIPS_SHOWN = 5


def evaluate(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns the summary."""
    config = resolve(EvaluateConfig, settings)
    return run_evaluation(config, *resident_traffic(TrafficConfig(config.model, config.weights)))


def run_evaluation(config: EvaluateConfig, model: Resident[Any], digest: str | None) -> dict[str, Any]:
    """`model` is a TrafficModel with `drives`, those that it was trained on."""
    started, out, entries = time.perf_counter(), Folder.at(config.out), _find_scenes(config)
    with only_writer(out):
        stored_manifest(out, "evaluate", {_SUMMARY})
        with embedded_ray():
            judges = _Judges(_Judge(config.model, model, config.seed), config.cluster.workers, len(entries))
            try:
                readable, skipped = _usable(entries, judges.map("inspect", entries, "scenes checked"))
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
        out.write_json(_SUMMARY, summary)
    say(f"\n{tables(summary)}\n")
    say(
        f"Evaluated {config.model} on {counted(len(readable), 'scene')} ({skipped.total():,} skipped) "
        f"in {summary['seconds']:,.0f} s. All counts: {out / _SUMMARY}"
    )
    return summary


def _find_scenes(config: EvaluateConfig) -> Sequence[LogEntry]:
    logs = find_logs(config.logs, scenes=config.scenes, split=config.split, maps=config.maps)
    for note in logs.notes:
        say(note)
    held_out = [entry for entry in logs.entries if entry.split == "val"]
    if config.scenes or config.split or len(held_out) in (0, len(logs.entries)):
        return logs.entries
    say(
        f"Took the validation split: {len(held_out):,} of {len(logs.entries):,} scenes. "
        "Pass split=all to take every one."
    )
    return held_out


def _usable(
    entries: Sequence[LogEntry], findings: Sequence[BadInput | bool]
) -> tuple[list[LogEntry], Counter[str]]:
    """Those that load, and how many of the others there are for each reason."""
    pairs = list(zip(entries, findings, strict=True))
    if seen := [entry.scene_id for entry, found in pairs if found is True]:
        raise HardmileError(
            f"these weights were trained on the drives of {counted(len(seen), 'scene')}: {some_of(seen)}. "
            "Evaluate on held-out logs, or name the others in scenes=[...]"
        )
    defects = [found for found in findings if isinstance(found, BadInput)]
    if len(defects) == len(entries):
        raise HardmileError(f"no scene could be read, of {len(entries):,}; {defects[0]}")
    for defect in defects[:_SKIPS_SHOWN]:
        say(f"Skipped {defect}")
    return [entry for entry, found in pairs if found is False], Counter(defect.reason for defect in defects)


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


class _Judges:
    def __init__(self, judge: _Judge, workers: int | None, scenes: int) -> None:
        import ray

        cores = int(ray.cluster_resources()["CPU"])
        remote: Any = ray.remote(_Judge)
        remote = remote.options(num_cpus=1, runtime_env={"env_vars": worker_environment()})
        self._actors = [remote.remote(**vars(judge)) for _ in range(min(workers or cores, cores, scenes))]

    def map(self, method: str, items: Sequence[Any], what: str) -> list[Any]:
        """In the order of the items, so that the sums do not depend on the number of workers."""
        from ray.util import ActorPool

        results: list[Any] = []
        with Bar(what, len(items)) as bar:
            for result in ActorPool(self._actors).map(
                lambda actor, item: getattr(actor, method).remote(item), list(items)
            ):
                results.append(result)
                bar.show(f"{len(results):,} of {len(items):,} {what}", len(results), len(items))
        return results

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)
