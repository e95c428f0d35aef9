"""Checks and times the scorer on a folder of cases, alone or beside NAVSIM. See docs/scoring.md."""

import argparse
import gzip
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from hardmile.engine.scene.polylines import Polylines
from hardmile.engine.scene.tracks import Category
from hardmile.engine.scoring import PdmScorer

REPEATS = 21
DISCRETE = {
    "v1": ("nc", "dac", "ttc", "comfort", "ddc"),
    "v2": ("nc", "dac", "ddc", "tlc", "ttc", "lk", "hc"),
}
# Our measurement, its label, and the peer's measurement that it is set against.
ROWS = (
    ("set_up_lists", "Set-up with PDM-Closed, from nested lists", "set_up"),
    ("set_up", "Set-up with PDM-Closed, from arrays", "set_up"),
    ("batch", "PDMS of all of a case's plans", "batch"),
    ("one_plan", "`with_objects`, then PDMS of one plan", "one_plan"),
    ("extended", "EPDMS of all of a case's plans", None),
)


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return median(times)


def measure(case: dict[str, Any]) -> dict[str, Any]:
    scene, plans = case["scene"], np.array(case["plans"])
    objects = {name: np.array(scene[name]) for name in ("boxes", "velocities", "valid")}
    objects["types"] = np.array([Category[name.upper()] for name in scene["types"]])
    rings = {name: Polylines.of(scene[name]) for name in ("drivable", "lanes", "intersections")}
    arrays = scene | objects | rings | {"centerline": np.array(scene["centerline"])}

    scorer = PdmScorer(**scene)
    scores = {"v1": scorer.score(plans), "v2": scorer.score_extended(plans, case["history"])}
    result = {
        "set_up_lists": cpu_seconds(lambda: PdmScorer(**scene).reference),
        "set_up": cpu_seconds(lambda: PdmScorer(**arrays).reference),
        "batch": cpu_seconds(lambda: scorer.score(plans)),
        "one_plan": cpu_seconds(lambda: scorer.with_objects(**objects).score(plans[:1])),
        "extended": cpu_seconds(lambda: scorer.score_extended(plans, case["history"])),
        "first_pdms": scores["v1"].pdms[0],
    }
    for version, total in (("v1", "pdms"), ("v2", "epdms")):
        ours, expected = scores[version], case[version]
        result[f"{total}_equal"] = np.all(
            [getattr(ours, n) == expected[n] for n in DISCRETE[version]], axis=0
        )
        result[f"{total}_error"] = np.abs(getattr(ours, total) - expected[total])
    return result


def measure_beside_peer(files: list[Path], python: str, path: str) -> tuple[list[Any], list[Any]]:
    """The two take turns case by case, so a change in the machine's load meets both."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    command = [python, "-W", "ignore", str(Path(__file__).with_name("navsim_adapter.py"))]
    environment = os.environ | threads | {"PYTHONPATH": path}
    ours, theirs = [], []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
    ) as peer:
        assert peer.stdin and peer.stdout
        for file in files:
            print(file, file=peer.stdin, flush=True)
            answer = peer.stdout.readline()
            if not answer:
                raise SystemExit("NAVSIM stopped; --peer-path must list NAVSIM v1.1 and nuplan-devkit")
            theirs.append(json.loads(answer))
            ours.append(measure(read_case(file)))
    return ours, theirs


def read_case(file: Path) -> dict[str, Any]:
    with gzip.open(file) as stream:
        return json.load(stream)


def report(ours: list[Any], theirs: list[Any]) -> None:
    for total in ("pdms", "epdms"):
        equal, error = (np.concatenate([row[f"{total}_{key}"] for row in ours]) for key in ("equal", "error"))
        print(
            f"{total.upper()}: of {len(equal)} plans, {equal.sum()} have every discrete sub-score equal and "
            f"{(error <= 1e-3).sum()} are within 1e-3; the largest difference is {error.max():.1e}"
        )
    if theirs:
        error = max(abs(a["first_pdms"] - b["first_pdms"]) for a, b in zip(ours, theirs, strict=True))
        print(f"The live peer's PDMS of each case's first plan differs from ours by at most {error:.1e}")
    print(f"\n| CPU time, median of {len(ours)} cases | Hardmile | NAVSIM | Ratio |\n|---|---|---|---|")
    for key, label, peer_key in ROWS:
        seconds, beside = median(row[key] for row in ours), "| |"
        if theirs and peer_key:
            peer_seconds = median(row[peer_key] for row in theirs)
            beside = f"{peer_seconds * 1e3:.0f} ms | {peer_seconds / seconds:.0f}x |"
        print(f"| {label} | {seconds * 1e3:.2f} ms | {beside}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="a folder of *.json.gz cases")
    parser.add_argument("--peer-python", help="an interpreter that has NAVSIM's dependencies")
    parser.add_argument("--peer-path", help="its PYTHONPATH: checkouts of NAVSIM v1.1 and nuplan-devkit")
    options = parser.parse_args()
    files = sorted(options.cases.glob("*.json.gz"))
    if not files:
        parser.error(f"{options.cases} holds no *.json.gz case")
    if bool(options.peer_python) != bool(options.peer_path):
        parser.error("give both --peer-python and --peer-path, or neither")
    if options.peer_python:
        report(*measure_beside_peer(files, options.peer_python, options.peer_path))
    else:
        report([measure(read_case(file)) for file in files], [])


if __name__ == "__main__":
    main()
