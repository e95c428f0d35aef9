"""What the evaluations of all models share: their scenes, and the actors that judge them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from hardmile.actors.attempts import MOST_FAILURES
from hardmile.actors.capacity import Resources, Room
from hardmile.actors.embedded_ray import worker_environment
from hardmile.engine.logs import LogEntry, find_logs
from hardmile.engine.logs.search import some_of
from hardmile.engine.storage import BadInput, HardmileError

from .evaluate_config import EvaluateConfig
from .progress import Bar, counted, say

SUMMARY = "summary.json"
_SKIPS_SHOWN = 5
_POLL_S = 0.5
_MOST_STARTED = 16  # workers by default, where machines must be started for them


def find_scenes(config: EvaluateConfig) -> Sequence[LogEntry]:
    if config.logs is None:
        return ()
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


def usable(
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


class Judges:
    """Actors that are copies of `judge`, a dataclass. Each takes a core, and `gpus` GPUs."""

    def __init__(self, judge: object, workers: int | None, items: int, gpus: float = 0.0) -> None:
        import ray

        room = Room.of_cluster()
        most = workers or (_MOST_STARTED if room.can_grow else items)
        if not (count := room.take(Resources(gpus=gpus), min(most, items))):
            raise HardmileError(f"a worker needs 1 CPU and gpus={gpus:g}, and the cluster has {room}")
        remote: Any = ray.remote(type(judge)).options(
            num_cpus=1,
            num_gpus=gpus,
            max_restarts=MOST_FAILURES,
            max_task_retries=MOST_FAILURES,
            runtime_env={"env_vars": worker_environment()},
        )
        self._actors = [remote.remote(**vars(judge)) for _ in range(count)]

    def map(self, method: str, items: Sequence[Any], what: str) -> list[Any]:
        """In the order of the items, so that the sums do not depend on the number of workers."""
        from ray.exceptions import RayTaskError

        results: list[Any] = []
        with Bar(what, len(items)) as bar:
            try:
                for result in self._results(method, items):
                    results.append(result)
                    bar.show(f"{len(results):,} of {len(items):,} {what}", len(results), len(items))
            except RayTaskError as error:
                if isinstance(error.cause, HardmileError):
                    raise error.cause from None
                raise
        return results

    def _results(self, method: str, items: Sequence[Any]) -> Iterator[Any]:
        """An actor gets work only once it runs, as its machine may never come."""
        import ray
        from ray.util import ActorPool

        pool, starting = ActorPool([]), {actor.__ray_ready__.remote(): actor for actor in self._actors}
        for item in items:
            pool.submit(lambda actor, item: getattr(actor, method).remote(item), item)
        (first,), _ = ray.wait(list(starting))
        pool.push(starting.pop(first))
        while pool.has_next():
            ready, _ = ray.wait(list(starting), num_returns=max(len(starting), 1), timeout=0)
            for answer in ready:
                pool.push(starting.pop(answer))
            with suppress(TimeoutError):
                yield pool.get_next(timeout=_POLL_S)

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)
