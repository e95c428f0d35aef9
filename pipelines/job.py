"""What every job over logs does: list the scenes, resume, stream Units in rounds, commit and sum up."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hardmile.actors.attempts import patiently
from hardmile.actors.capacity import Room
from hardmile.actors.embedded_ray import connected_ray
from hardmile.actors.serving import ServedModel
from hardmile.actors.stages import Stage
from hardmile.actors.worker import Faulted, Finished, Worker
from hardmile.engine.editing.unit import Unit
from hardmile.engine.logs import LogEntry, find_logs
from hardmile.engine.shards import RunFolder, UnitRecord
from hardmile.engine.storage import Folder

from .committing import Committer
from .config import IngestConfig
from .dry_run import show_plan
from .faults import Faults
from .metrics import Metrics
from .pools import Plan, planned
from .progress import Progress, counted, say
from .quotas import MOST_PER_UNIT
from .report import write_report
from .resuming import claimed, mended_scenes
from .rounds import Rounds
from .streaming import stream
from .summary import conclude, summarise, summarise_quality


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
        if config.dry_run:
            return show_plan(run, config, logs.entries, self.stages, self.served)
        with claimed(run, config, self.identity) as (run, records):
            say(f"Found {counted(len(logs.entries), 'scene')}" + (f"; resuming {run.root}" * bool(records)))
            faults = Faults(config.max_failed_share, {record.scene for record in records})
            rounds = Rounds(run, self.samples, self.samples_per_scene, self.most_per_unit)
            records = self._run_rounds(rounds, logs.entries, records, faults)
            summary = patiently(partial(self._sum_up, run, records, faults, started), self._patience_s)
            if not faults.halted:  # last, as `verify` trusts the summary of a run without a round
                patiently(rounds.finish, self._patience_s)
        conclude(run, summary, faults)
        return summary

    @property
    def _patience_s(self) -> float:
        return self.config.cluster.patience_s

    def _run_rounds(
        self, rounds: Rounds, logs: Sequence[LogEntry], records: list[UnitRecord], faults: Faults
    ) -> list[UnitRecord]:
        run = rounds.run
        entries = {entry.scene_id: entry for entry in logs}
        mended = patiently(partial(mended_scenes, run, logs, records), self._patience_s)
        with ExitStack() as stack:
            run_round = None
            while units := patiently(partial(rounds.next, entries, records, mended), self._patience_s):
                run_round = run_round or stack.enter_context(self._workers(run, len(entries), faults))
                run_round(units, records)
                records = patiently(run.committed, self._patience_s)
                if faults.halted:
                    break
                mended -= {unit.record.scene for unit in units}
                entries = {scene: entry for scene, entry in entries.items() if scene not in faults.set_aside}
        return records

    @contextmanager
    def _workers(
        self, run: RunFolder, scenes: int, faults: Faults
    ) -> Iterator[Callable[[Sequence[Unit], Sequence[UnitRecord]], None]]:
        """Connects, checks that the job fits, and loads what outlasts a round."""
        config = self.config
        sources = [Folder.at(location) for location in config.sources if location]
        worker = Worker(self.stages, run, self.traffic, self._patience_s, [*sources, run.root / "run.json"])
        with connected_ray(config.cluster.address), ExitStack() as stack:
            plan = planned(self.stages, self.served, config.cluster, Room.of_cluster(), scenes)
            if not plan.room.is_one_machine:
                say(f"The cluster has {plan.room}.")
            if self.served and plan.gangs:
                say("Loading the world model.")
                stack.enter_context(self.served.serving(plan.gangs, self._patience_s))
            yield partial(self._run_round, worker, plan, faults, Metrics(self.name))

    def _run_round(
        self,
        worker: Worker,
        plan: Plan,
        faults: Faults,
        metrics: Metrics,
        units: Sequence[Unit],
        records: Sequence[UnitRecord],
    ) -> None:
        outcome: Finished | Faulted
        with (
            Committer(worker.run, self._patience_s) as committer,
            Progress(self.name, len(units), records) as progress,
            closing(stream(units, plan, worker)) as outcomes,
        ):
            for outcome in outcomes:
                faults.note(outcome)
                if isinstance(outcome, Finished):
                    committer.add(outcome.pending_name, outcome.size)
                progress.advance(outcome.record if isinstance(outcome, Finished) else None)
                metrics.note(outcome, len(units) - progress.done)
                if faults.stop:
                    break

    def _sum_up(
        self, run: RunFolder, records: Sequence[UnitRecord], faults: Faults, started: float
    ) -> dict[str, Any]:
        earlier_s = run.root.read_json("summary.json")["seconds"] if run.root.has("summary.json") else 0.0
        summary = summarise(records, self.samples, earlier_s + time.perf_counter() - started)
        summary["set_aside"] = faults.set_aside | faults.postponed
        summary["shards"] = run.shards()
        summary |= summarise_quality(run) if self.name == "reconstruct" else {}
        run.root.write_json("summary.json", summary)
        if run.plans:
            write_report(run.root)
        return summary
