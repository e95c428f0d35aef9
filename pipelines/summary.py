"""A run's totals, from the footers of its shards, and the closing words of a job."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, product
from statistics import fmean
from typing import Any

from hardmile.engine.shards import QUALITY, RECONSTRUCTIONS, REJECTS, Reject, RunFolder, UnitRecord, read_rows
from hardmile.engine.storage import HardmileError

from .faults import Faults
from .progress import counted, say

_COUNTS = (
    "windows",
    "windows_human_fails",
    "windows_planned",
    "rollouts",
    "verified",
    "samples",
    "planner_still_fails",
    "planner_fails_by_edit",
    "planner_fails_only_by_edit",
    "planner_fails_unedited",
    "unedited",
)
_SKIPS_SHOWN = 5
_PARTS = {"train": "Training", "holdout": "Held-out"}


def _total(counters: Iterable[Mapping[str, Any]]) -> Counter[str]:
    total: Counter[str] = Counter()
    for counter in counters:
        total.update(counter)
    return total


def summarise(records: Sequence[UnitRecord], requested: int | None, seconds: float) -> dict[str, Any]:
    counts, failures = _total(r.counts for r in records), _total(r.failure_kinds for r in records)
    items, stage_seconds = _total(r.stage_items for r in records), _total(r.stage_seconds for r in records)
    utilisation = _utilisation(records)
    read = {record.scene for record in records if not record.skipped}
    skipped = {record.scene: record.skipped for record in records if record.scene not in read}
    return {
        "scenes_read": len(read),
        "scenes_skipped": len(skipped),
        "scenes_with_samples": len({record.scene for record in records if record.counts["samples"]}),
        "failures": failures.total(),
        **{name: counts[name] for name in _COUNTS},
        "samples_requested": requested,
        "shortfall": max((requested or 0) - counts["samples"], 0),
        "seconds": round(seconds, 2),
        "skipped": dict(Counter(skipped.values()).most_common()),
        "failure_kinds": dict(failures.most_common()),
        "sample_kinds": dict(_total(r.sample_kinds for r in records).most_common()),
        "rejected": dict(_total(r.rejected for r in records).most_common()),
        "stages": {
            name: {"items": items[name], "seconds": round(s, 3), "utilisation": utilisation.get(name)}
            for name, s in sorted(stage_seconds.items(), key=lambda pair: pair[0] == "commit")
        },
        "bottleneck": max(utilisation, key=utilisation.__getitem__, default=None),
    }


def _utilisation(records: Sequence[UnitRecord]) -> dict[str, float]:
    """The share of its actors' lives that each stage took."""
    busy: defaultdict[str, float] = defaultdict(float)
    alive = busy.copy()
    for record in records:
        for stages, idle_s in record.idle_seconds.items():
            seconds = {name: record.stage_seconds[name] for name in stages.split()}
            for name, own_s in seconds.items():
                busy[name] += own_s
                alive[name] += idle_s + sum(seconds.values())
    return {name: round(busy[name] / alive[name], 3) for name in busy}


def summarise_quality(run: RunFolder) -> dict[str, float | None]:
    """Each figure's mean over the scenes that have it."""
    rows, means = list(read_rows(run.root, QUALITY)), {}
    for part, figure in product(_PARTS, ("psnr", "ssim", "depth_error_m")):
        values = [value for row in rows if row.part == part and (value := getattr(row, figure)) is not None]
        means[f"{part}_{figure}"] = round(fmean(values), 4) if values else None
    return means


def _say_quality(run: RunFolder, summary: Mapping[str, Any]) -> None:
    for part, words in _PARTS.items():
        if (psnr := summary[f"{part}_psnr"]) is not None:
            error_m = summary[f"{part}_depth_error_m"]
            depth = "" if error_m is None else f", median LiDAR depth error {error_m:.2f} m"
            say(f"{words} pictures: {psnr:.2f} dB, SSIM {summary[f'{part}_ssim']:.3f}{depth}.")
    say(f"Reconstructions, after {summary['seconds']:.0f} s: {run.root / RECONSTRUCTIONS}")


def _listed(counts: Mapping[str, int]) -> str:
    return f" ({', '.join(f'{count:,} {name}' for name, count in counts.items())})" if counts else ""


def _rejects(run: RunFolder, reasons: Iterable[str], most: int) -> list[Reject]:
    return list(islice(read_rows(run.root, REJECTS, ("reason", list(reasons))), most))


def conclude(run: RunFolder, summary: Mapping[str, Any], faults: Faults) -> None:
    """Prints what was done and where to look, and raises if the job did not do its work."""
    skips = _rejects(run, summary["skipped"], _SKIPS_SHOWN)
    refusal = faults.refusal(summary["scenes_read"])
    if summary["scenes_skipped"] and not summary["scenes_read"] and not summary["set_aside"]:
        raise HardmileError(
            f"no scene could be read{_listed(summary['skipped'])}; {skips[0].file}: {skips[0].cause}"
        )
    skipped = f"{summary['scenes_skipped']:,}{_listed(summary['skipped'])}"
    say(f"Read {counted(summary['scenes_read'], 'scene')}, skipped {skipped}.")
    for skip in skips:
        say(f"  {skip.file}: {skip.cause}")
    if summary["set_aside"]:
        say(
            f"Set aside {counted(len(summary['set_aside']), 'scene')}, with the causes in summary.json. "
            "The same command tries them again."
        )
    if run.plans:
        say(
            f"The planner failed in {summary['failures']:,} of {summary['windows_planned']:,} windows"
            f"{_listed(summary['failure_kinds'])}."
        )
    if errors := summary["rejected"].get("planner_error"):
        cause = _rejects(run, ["planner_error"], 1)[0].cause
        if not summary["windows_planned"]:
            raise HardmileError(f"the planner gave no usable plan in {errors:,} windows: {cause}")
        say(f"The planner gave no usable plan {errors:,} times, which are not failures. The first: {cause}")
    if run.job == "generate":
        say(
            f"Wrote {counted(summary['samples'], 'sample')} from "
            f"{counted(summary['scenes_with_samples'], 'scene')} in {summary['seconds']:.0f} s.\n"
            f"The planner still fails on {summary['planner_still_fails']:,}. "
            f"An edited agent is the first cause on {summary['planner_fails_by_edit']:,}, "
            f"and the only one on {summary['planner_fails_only_by_edit']:,}."
        )
    if summary["unedited"]:
        say(f"The log is shown unedited, and rendered alike, in {counted(summary['unedited'], 'sample')}.")
    if summary["planner_fails_unedited"]:
        say(
            f"On {summary['planner_fails_unedited']:,} the planner also fails without the edit, "
            "which is then not counted as a cause."
        )
    if run.job == "reconstruct" and summary["scenes_read"]:
        _say_quality(run, summary)
    if summary["shortfall"] and summary["samples"] and not refusal:
        say(
            f"That is {summary['shortfall']:,} short of samples={summary['samples_requested']}: "
            "nearly every further edit of these logs is refused. Add logs and run again."
        )
    say(f"{run.tables[-1].name.title()}: {run.root / run.tables[-1].name}")
    if run.plans:
        say(f"Report: {run.root / 'report.html'}")

    if refusal:
        raise HardmileError(refusal)
    if run.plans and not summary["windows_planned"]:
        raise HardmileError(
            "no window could be mined: one needs a vehicle on a lane that drives well for 6.5 s"
        )
    if run.job == "generate" and not summary["samples"]:
        refused = [reason for reason in summary["rejected"] if reason not in summary["skipped"]]
        if refused:
            example = _rejects(run, refused[:1], 1)[0].cause
            raise HardmileError(f"no edit gave a sample{_listed(summary['rejected'])}; for one: {example}")
        if run.root.read_json("run.json")["config"]["edits"]:
            raise HardmileError("no edit applies to any window; check their scene, ego, time_s and failures")
