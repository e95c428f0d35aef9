"""Times BehaviorFlow on 8 s rollouts of one scene, alone or beside SMART. See docs/evaluation.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from hardmile.engine.evaluation.present import NOW, Present, forecast_presents
from hardmile.engine.evaluation.speed import time_rollouts
from hardmile.engine.logs import find_logs
from hardmile.engine.scene.paths import make_path
from hardmile.engine.scene.tracks import Category
from hardmile.engine.storage import BadInput
from hardmile.pipelines.models import TRAFFIC, built_in

AGENTS = 47
MAP_TOKENS = 1856
BATCHES = (1, 8, 16)
PEERS = {"SMART 7M": "smart", "SMART 1M": "smart_nano_1M"}
# glibc then keeps large blocks, rather than mapping them anew for every tensor.
MALLOC = {
    "default": {},
    "tuned": {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**33)},
}
PEER_HISTORY_STEPS = 11
PEER_TOKEN_M = 5.0


def busy_present(logs: str, agents: int) -> Present:
    """The scene whose counts of agents at the present, and of SMART's map tokens, are nearest the aim."""
    presents = []
    for entry in find_logs(logs, prefer_training=True).entries:
        try:
            presents += forecast_presents(entry.load())[:1]
        except BadInput as error:
            print(f"Skipped {error}", file=sys.stderr)
    if not presents:
        raise SystemExit(f"{logs} holds no readable scene of 7.6 s or more")

    def mismatch(present: Present) -> float:
        inputs = peer_inputs(present)
        return 3 * abs(len(inputs["poses"]) / agents - 1) + abs(len(inputs["pieces"]) / MAP_TOKENS - 1)

    return min(presents, key=mismatch)


def movers(present: Present) -> np.ndarray:
    tracks = present.scene.tracks
    return np.flatnonzero(tracks.valid[:, -1] & (tracks.categories <= Category.BICYCLE))


def peer_inputs(present: Present) -> dict[str, np.ndarray]:
    """The same agents and map: SMART reads centrelines, road lines and crosswalks in 5 m pieces."""
    road, pieces = present.scene.map, {}
    for line in (*road.centerlines, *road.left_boundaries, *road.right_boundaries, *road.crosswalks):
        points = make_path(line, PEER_TOKEN_M / 2)[:, :2]
        for first in range(0, len(points) - 2, 2):
            # Neighbouring lanes share a boundary, which is one line.
            pieces[tuple(points[first + 1].round(1))] = points[first : first + 3]
    tracks = present.log.take(movers(present)).during(NOW + 1 - PEER_HISTORY_STEPS, PEER_HISTORY_STEPS)
    origin = tracks.poses[0, -1, :2]
    return {
        "pieces": np.array(list(pieces.values())) - origin,
        "poses": tracks.poses - (*origin, 0.0),
        **{name: getattr(tracks, name) for name in ("velocities", "valid", "categories", "sizes_m")},
    }


def time_ours(options: argparse.Namespace) -> None:
    """Runs in a child process, as malloc reads its settings at the start."""
    present = busy_present(options.logs, options.agents)
    weights = [options.weights] if options.weights else []
    model = built_in("traffic model", options.traffic, TRAFFIC)(*weights)
    time_rollouts(model, present, 1, seed=0)
    rates = {}
    for batch in options.batches:
        runs = [time_rollouts(model, present, batch, seed) for seed in range(options.repeats)]
        rates[batch] = [run["agent_seconds"] / run["seconds"] for run in runs]
    print(json.dumps(rates))


def run(command: list[Any], environment: dict[str, str]) -> dict[str, list[float]]:
    done = subprocess.run(list(map(str, command)), env=os.environ | environment, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(f"{command[1]} stopped; the peer needs torch_geometric, torch_cluster and omegaconf")
    return json.loads(done.stdout.splitlines()[-1])


def compare(options: argparse.Namespace, inputs: Path) -> None:
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(options.threads))
    commands = {options.traffic: [sys.executable, __file__, *sys.argv[1:], "--child"]}
    for name, config in PEERS.items() if options.peer_path else ():
        adapter = [options.peer_python, Path(__file__).with_name("behavior_flow_peer.py")]
        commands[name] = [*adapter, options.peer_path, config, inputs, options.repeats, *options.batches]
    print(f"\n| Agent-seconds a second | malloc | {' | '.join(f'Batch {b}' for b in options.batches)} |")
    print("|---" * (len(options.batches) + 2) + "|")
    best: dict[tuple[str, str], float] = {}
    for malloc, tuning in MALLOC.items():
        for name, command in commands.items():
            rates = [
                (max if name in PEERS else median)(runs) for runs in run(command, threads | tuning).values()
            ]
            best[name, malloc] = max(rates)
            print(f"| {name} | {malloc} | {' | '.join(f'{rate:,.0f}' for rate in rates)} |", flush=True)
    ours = best[options.traffic, "default"]
    for name in list(commands)[1:]:
        theirs = max(best[name, malloc] for malloc in MALLOC)
        print(f"{options.traffic}, untuned, is {ours / theirs:.1f}x {name} at its best")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", help="logs in any format, from which one scene is chosen")
    parser.add_argument("--traffic", default="behavior_flow", choices=TRAFFIC)
    parser.add_argument("--weights", help="by default the bundled ones")
    parser.add_argument("--agents", type=int, default=AGENTS)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES)
    parser.add_argument("--repeats", type=int, default=3, help="our median is set against the peer's fastest")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--peer-path", type=Path, help="a checkout of NVlabs/catk")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter with its dependencies")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer_path and not (options.peer_path / "src/smart").is_dir():
        parser.error(f"{options.peer_path} is not a checkout of NVlabs/catk")
    if options.child:
        time_ours(options)
        return
    present = busy_present(options.logs, options.agents)
    inputs = peer_inputs(present)
    print(
        f"Scene {present.scene.id}: {len(inputs['poses'])} agents, {len(present.scene.map.lane_ids)} lanes "
        f"({len(inputs['pieces']):,} of SMART's map tokens), {options.threads} threads"
    )
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder, "inputs.npz"), **inputs)
        compare(options, file)


if __name__ == "__main__":
    main()
