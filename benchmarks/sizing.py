"""Prints the tables of docs/sizing.md, from the costs that `dry_run=true` uses.

python benchmarks/sizing.py
"""

from math import ceil

from hardmile.pipelines.config import GenerateConfig
from hardmile.pipelines.costs import COSTS, YIELD
from hardmile.pipelines.estimates import Survey, Work, priced
from hardmile.pipelines.settings import resolve

ARGOVERSE = Survey(windows=39)
NUSCENES = Survey(windows=45, pictured=1, pictures=246)
NUSCENES_TRAINING_SCENES = 700
CPU_MACHINE_CORES, GPU_MACHINE_GPUS = 64, 8
# For each number of samples, the hours within which the machines are to make them.
DEADLINES_H = {16_000: 8, 1_000_000: 72}
RUNS = {
    "renderer=none traffic=rules": ARGOVERSE,
    "renderer=none": ARGOVERSE,
    "renderer=layout": ARGOVERSE,
    "renderer=splat": NUSCENES,
    "renderer=splat renderer.gpus=1": NUSCENES,
    "renderer=world renderer.weights=tiny": NUSCENES,
    "renderer=world renderer.weights=composia renderer.gpus=1": NUSCENES,
    "renderer=cosmos renderer.gpus=1": NUSCENES,
}


def table(head: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def shown(value: float | None) -> str:
    """To two digits."""
    return f"{float(f'{value:.2g}'):,f}".rstrip("0").rstrip(".") if value else "-"


def costs_table() -> str:
    rows = [
        [
            f"`{name}`",
            cost.item,
            shown(cost.seconds) + " (assumed)" * (not cost.measured),
            shown(cost.gpu_seconds),
            shown(cost.kilobytes) + " (assumed)" * (not cost.measured),
        ]
        for name, cost in COSTS.items()
    ]
    return table(["Work", "For", "Core-seconds", "H100-seconds, assumed", "kB"], rows)


def size_row(words: str, survey: Survey, samples: int) -> list[str]:
    settings = dict(word.split("=") for word in words.split())
    config = resolve(GenerateConfig, {"logs": "-", "out": "-", "planner": "constant_velocity"} | settings)
    scenes = visits = ceil(samples / YIELD / config.samples_per_scene)
    if survey.pictured:
        scenes = min(scenes, NUSCENES_TRAINING_SCENES)
    fitted = YIELD * scenes * (config.renderer.name == "splat")
    found = priced("generate", config, survey, Work(scenes, visits, samples, YIELD * scenes, fitted))
    core_h = sum(seconds for stage, seconds in found.seconds.items() if stage not in found.gpu_seconds) / 3600
    gpu_h = sum(found.gpu_seconds.values()) / 3600
    busy_h, each, kind = (gpu_h, GPU_MACHINE_GPUS, "H100") if gpu_h else (core_h, CPU_MACHINE_CORES, "cores")
    # A scene keeps only one actor busy.
    machines = min(ceil(busy_h / each / DEADLINES_H[samples]), ceil(YIELD * scenes / each))
    hours = busy_h / each / machines
    figures = [f"{scenes:,}", shown(core_h), shown(gpu_h), f"{machines:,} x {each} {kind}"]
    figures += [shown(hours) if hours >= 0.1 else "under 0.1", f"{shown(found.disk_bytes / 1e9)} GB"]
    return [f"`{words}`", *figures, "assumed" if found.assumed else "measured"]


def tables() -> list[str]:
    head = ["Settings", "Scenes", "Core-hours", "GPU-hours", "Machines", "Hours", "Disk", "Costs"]
    sizes = ([size_row(words, survey, samples) for words, survey in RUNS.items()] for samples in DEADLINES_H)
    return [*(table(head, rows) for rows in sizes), costs_table()]


if __name__ == "__main__":
    print(*tables(), sep="\n\n")
