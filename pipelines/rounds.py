"""The next round's Units. A round is saved before it starts, so a resumed run finishes it as planned."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from hardmile.engine.editing.rows import earlier_outlines
from hardmile.engine.editing.unit import Earlier, Unit
from hardmile.engine.logs import LogEntry
from hardmile.engine.shards import RunFolder, UnitRecord

from .quotas import next_quotas

_FILE = "round.json"


@dataclass(frozen=True)
class Rounds:
    run: RunFolder
    samples: int | None
    samples_per_scene: int
    most_per_unit: int

    def next(
        self, entries: Mapping[str, LogEntry], records: Sequence[UnitRecord], mended: Collection[str]
    ) -> list[Unit]:
        """What is left of an interrupted round, or else a new one."""
        history, pending = defaultdict(list), self.run.pending
        for record in records:
            history[record.scene].append(record)
        request = [self.samples, self.samples_per_scene]
        left = {}
        if pending.has(_FILE) and (stored := pending.read_json(_FILE))["request"] == request:
            left = {
                scene: quota
                for scene, (visit, quota) in stored["units"].items()
                if scene in entries and len(history[scene]) == visit
            }
        if not left:
            left = next_quotas(
                entries, records, mended, self.samples, self.samples_per_scene, self.most_per_unit
            )
            units = {scene: (len(history[scene]), quota) for scene, quota in left.items()}
            pending.write_json(_FILE, {"request": request, "units": units})

        revisited = [scene for scene in left if any(record.counts["samples"] for record in history[scene])]
        outlines = earlier_outlines(self.run.root, revisited) if revisited else {}
        return [
            Unit(
                entries[scene],
                UnitRecord(scene, len(history[scene]), quota),
                Earlier.after(history[scene], outlines.get(scene, {})),
            )
            for scene, quota in sorted(left.items())
        ]

    def finish(self) -> None:
        self.run.pending.remove(_FILE)
