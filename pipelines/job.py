"""What every job over logs does: list the scenes, resume, stream Units in rounds, commit and sum up."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from hardmile.actors.embedded_ray import connected_ray
from hardmile.actors.serving import ServedModel
from hardmile.actors.stages import Stage
from hardmile.actors.worker import Faulted
from hardmile.engine.editing.rows import earlier_outlines
from hardmile.engine.editing.unit import Earlier, Unit
from hardmile.engine.logs import LogEntry, find_logs
from hardmile.engine.shards import RunFolder, ShardWriter, UnitRecord
from hardmile.engine.storage import Folder, HardmileError

from .config import IngestConfig
from .progress import Progress, counted, say
from .quotas import MOST_PER_UNIT, next_quotas
from .report import write_report
from .resuming import claimed, mended_scenes
from .streaming import gpus_needed, stream
from .summary import conclude, summarise, summarise_quality

_ROUND_FILE = "round.json"
_HOPELESS_ERRORS = 2000


@dataclass
class Job:
    name: str
    config: IngestConfig
    stages: Sequence[Stage] = ()
    identity: Mapping[str, Any] = field(default_factory=dict)  # what decides the rows, other than the logs
    samples: int | None = None
    samples_per_scene: int = 0
    traffic: str = ""
    most_per_unit: int = MOST_PER_UNIT
    served: ServedModel | None = None  # which the stages call; it stays loaded through every round

    def run(self) -> dict[str, Any]:
        """Returns the summary. Raises HardmileError if the job was not done."""
        started, config = time.perf_counter(), self.config
        run = RunFolder(Folder.at(config.out), self.name, config.shard_mb << 20)
        logs = find_logs(
            config.logs,
            scenes=config.scenes,
            split=config.split,
            maps=config.maps,
            prefer_training=run.plans,
            output=run.root / "scenes",
        )
        for note in logs.notes:
            say(note)
        entries = {entry.scene_id: entry for entry in logs.entries}
        with claimed(run, config, self.identity) as records:
            mended = mended_scenes(run, logs.entries, records)
            say(f"Found {counted(len(entries), 'scene')}" + (f"; resuming {run.root}" if records else ""))
            faults: list[Faulted] = []
            held: Mapping[str, float] = {}
            with ExitStack() as stack:
                while not faults and (units := self._next_round(run, entries, records, mended)):
                    stack.enter_context(connected_ray(config.cluster.address))
                    if self.served and not held:
                        say("Loading the world model.")
                        clients = min(config.cluster.workers or len(entries), len(entries))
                        held = stack.enter_context(self.served.serving(clients, gpus_needed(self.stages)))
                    faults = self._run_round(run, units, records, held)
                    records, mended = run.committed(), mended - {unit.record.scene for unit in units}
            if not faults:
                run.pending.remove(_ROUND_FILE)

            earlier_s = run.root.read_json("summary.json")["seconds"] if run.root.has("summary.json") else 0.0
            summary = summarise(records, self.samples, earlier_s + time.perf_counter() - started)
            summary |= summarise_quality(run) if self.name == "reconstruct" else {}
            run.root.write_json("summary.json", summary)
            if run.plans:
                write_report(run.root)
        conclude(run, summary, faults)
        return summary

    def _next_round(
        self, run: RunFolder, entries: Mapping[str, LogEntry], records: Sequence[UnitRecord], mended: set[str]
    ) -> list[Unit]:
        """What is left of an interrupted round, or else a new one."""
        history = defaultdict(list)
        for record in records:
            history[record.scene].append(record)
        request = [self.samples, self.samples_per_scene]
        left = {}
        if (
            run.pending.has(_ROUND_FILE)
            and (stored := run.pending.read_json(_ROUND_FILE))["request"] == request
        ):
            left = {
                s: quota
                for s, (visit, quota) in stored["units"].items()
                if s in entries and len(history[s]) == visit
            }
        if not left:
            left = next_quotas(
                entries, records, mended, self.samples, self.samples_per_scene, self.most_per_unit
            )
            units = {scene: (len(history[scene]), quota) for scene, quota in left.items()}
            run.pending.write_json(_ROUND_FILE, {"request": request, "units": units})

        revisited = [scene for scene in left if any(record.counts["samples"] for record in history[scene])]
        outlines = earlier_outlines(run.root, revisited) if revisited else {}
        return [
            Unit(
                entries[scene],
                UnitRecord(scene, len(history[scene]), quota),
                Earlier.after(history[scene], outlines.get(scene, {})),
            )
            for scene, quota in sorted(left.items())
        ]

    def _run_round(
        self, run: RunFolder, units: Sequence[Unit], records: Sequence[UnitRecord], held: Mapping[str, float]
    ) -> list[Faulted]:
        faults: list[Faulted] = []
        with (
            ShardWriter(run) as writer,
            Progress(self.name, len(units), records) as progress,
        ):
            for outcome in stream(units, self.stages, run, self.traffic, self.config.cluster.workers, held):
                if not isinstance(outcome, Faulted):
                    writer.add(outcome.pending_name, outcome.size)
                    progress.advance(outcome.record)
                    if progress.counts["planner_errors"] > _HOPELESS_ERRORS and not progress.counts["plans"]:
                        return [Faulted(outcome.record.scene, "the planner gives no plans", stops_job=True)]
                elif outcome.stops_job:
                    raise HardmileError(outcome.cause)
                else:
                    if not faults:
                        say(f"Scene {outcome.scene} met a fault:\n{outcome.cause}")
                    faults.append(outcome)
        return faults
