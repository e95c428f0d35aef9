"""How `generate` scales: with ten times the scenes, and from a plain one-core loop to two cores.

python benchmarks/scaling.py LOGS [--scenes N] [KEY=VALUE ...]

The logs' scenes are repeated under new ids, which give them other edits. It needs two idle cores, and exits
with status 1 if a bound is missed.
"""

import argparse
import os
import sys
import tempfile
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from generate import samples_of, settings_from, time_command, time_loop

from hardmile.engine.logs import find_logs, write_scenes
from hardmile.engine.storage import Folder

FACTOR = 10
MOST_TIME, MOST_MEMORY, LEAST_SPEEDUP, LEAST_JOB_S = 11.0, 1.3, 1.7, 300.0


def write_stores(logs: str, count: int, small: Path, large: Path) -> None:
    """The large store is ten copies of the small one, so that it holds the same mix of scenes."""
    entries = islice(cycle(find_logs(logs, prefer_training=True).entries), count)
    scenes = [entry.load() for entry in entries]
    for store, copies in ((small, 1), (large, FACTOR)):
        for copy in range(copies):
            renamed = (replace(scene, id=f"{copy}-{k:04}-{scene.id}") for k, scene in enumerate(scenes))
            write_scenes(Folder.at(store), f"{copy}.parquet", renamed)


def main(logs: str, count: int, words: list[str], folder: Path) -> bool:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    write_stores(logs, count, folder / "small", folder / "large")
    words = ["traffic=rules", "renderer=none", "cluster.workers=2", *words]
    small, large = (settings_from(folder / name, words) for name in ("small", "large"))
    time_loop(small | {"samples_per_scene": "1"}, folder / "warm-up")  # any kernel compiles here
    few, many = time_command(small, folder / "few"), time_command(large, folder / "many")
    print("The one-core loop", flush=True)
    loop_s = time_loop(large, folder / "loop")

    made = {name: samples_of(folder / name) for name in ("few", "many", "loop")}
    print("\n| Run | Scenes | Samples | Seconds | Peak memory |\n|---|---|---|---|---|")
    for name, scenes, timing in (("few", count, few), ("many", FACTOR * count, many)):
        figures = f"{len(made[name]):,} | {timing.seconds:.0f} | {timing.peak_bytes / 1e9:.2f} GB"
        print(f"| The command, on 2 cores | {scenes:,} | {figures} |")
    print(f"| The loop, on 1 core | {FACTOR * count:,} | {len(made['loop']):,} | {loop_s:.0f} | |\n")
    time, memory = many.seconds / few.seconds, many.peak_bytes / few.peak_bytes
    speedup = loop_s / many.seconds
    checks = {
        f"time grows {time:.2f}x; at most {MOST_TIME:g}x": time <= MOST_TIME,
        f"peak memory grows {memory:.2f}x; at most {MOST_MEMORY:g}x": memory <= MOST_MEMORY,
        f"two cores give {speedup:.2f}x; at least {LEAST_SPEEDUP:g}x": speedup >= LEAST_SPEEDUP,
        f"the long job takes {LEAST_JOB_S:.0f} s or more; if not, raise --scenes": many.seconds
        >= LEAST_JOB_S,
        "the command and the loop made the same samples": made["many"].equals(made["loop"]),
    }
    for text, holds in checks.items():
        print("ok    " if holds else "MISSED", text)
    return all(checks.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--scenes", type=int, default=44, help="in the smaller job")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(arguments.logs, arguments.scenes, arguments.settings, Path(scratch)))
