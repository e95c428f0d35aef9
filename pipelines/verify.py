"""`hardmile verify`: whether every row of a run can be trusted."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice
from typing import Any

from hardmile.actors.attempts import patiently
from hardmile.actors.embedded_ray import connected_ray, worker_environment
from hardmile.engine.evaluation.verification import Listing, ShardFindings, check_shard, judge_run, list_run
from hardmile.engine.storage import Folder, HardmileError

from .config import ClusterConfig
from .progress import Bar, counted, say
from .settings import resolve
from .verify_config import VerifyConfig

_SMALL_BYTES = 100 << 20  # of samples, which one core checks in about twice the time that Ray takes to start
_MOST_SHOWN = 20
_MOST_RETURNED = 1000
_MOST_QUEUED = 2000


class DamagedRun(HardmileError):
    def __init__(self, message: str, summary: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.summary = summary


def verify(**settings: Any) -> dict[str, Any]:
    """Takes the keys of the command line, and returns a summary or raises DamagedRun with it."""
    config, started = resolve(VerifyConfig, settings), time.perf_counter()
    listing = list_run(Folder.at(config.run))
    run, total = listing.run, len(listing.shards)
    say(f"Verifying {counted(total, 'shard')} of `{run.job}` in {run.root}")
    shards: list[ShardFindings] = []
    rows = Counter(dict.fromkeys((table.name for table in run.tables), 0))
    with Bar("", total) as bar:
        for shard in _checked(listing, config.cluster):
            shards.append(shard)
            rows.update(shard.rows)
            bar.show(f"{len(shards):,} of {total:,} shards, {rows.total():,} rows", len(shards), total)
    verdict = judge_run(listing, shards)
    problems = verdict.problems
    summary = {
        "job": run.job,
        "shards": total,
        "shards_with_checksums": sum(bool(shard.checksum) for shard in shards),
        "rows": dict(rows),
        "samples": rows["samples"],
        "finished": not listing.unfinished,
        "problem_kinds": dict(problems.kinds.most_common()),
        "problems": [asdict(problem) for problem in problems.kept[:_MOST_RETURNED]],
        "notes": verdict.notes,
        "seconds": round(time.perf_counter() - started, 2),
    }
    tables = ", ".join(f"{count:,} of {name}" for name, count in reversed(rows.items()))
    say(f"Rows checked in {summary['seconds']:.0f} s: {tables}.")
    for line in (*verdict.notes, *(f"  {problem}" for problem in problems.kept[:_MOST_SHOWN])):
        say(line)
    if problems.kinds:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in problems.kinds.most_common())
        found = counted(problems.kinds.total(), "problem")
        raise DamagedRun(f"{run.root} has {found} ({kinds}); the first: {problems.kept[0]}", summary)
    say("No problems." + " Every label scores as stored, and passes the gates." * bool(rows["samples"]))
    return summary


def _checked(listing: Listing, cluster: ClusterConfig) -> Iterator[ShardFindings]:
    run, patience_s = listing.run, cluster.patience_s
    checks = (partial(check_shard, run, shard) for shard in listing.shards)
    if not _needs_ray(listing, cluster):
        yield from (patiently(check, patience_s) for check in checks)
        return
    with connected_ray(cluster.address):
        import ray

        task: Any = ray.remote(patiently).options(runtime_env={"env_vars": worker_environment()})
        left = (task.remote(check, patience_s) for check in checks)
        running = list(islice(left, cluster.workers or _MOST_QUEUED))
        while running:
            done, running = ray.wait(running)
            running += islice(left, 1)
            try:
                yield ray.get(done[0])
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                raise HardmileError(f"a worker could not check its shard of {run.root}: {cause}") from error


def _needs_ray(listing: Listing, cluster: ClusterConfig) -> bool:
    if cluster.address or cluster.workers:
        return bool(cluster.address) or cluster.workers != 1
    folder = listing.run.root / listing.run.tables[-1].name
    return len(listing.shards) > 1 and sum(folder.sizes().values()) > _SMALL_BYTES
