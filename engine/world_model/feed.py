"""Which clips each training step gets, made ahead of it by worker processes."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from torch.utils.data import DataLoader, Dataset

from hardmile.engine.learning import Rank
from hardmile.engine.scene.conventions import keyed_rng
from hardmile.engine.storage import HardmileError

from .clips import Clips, Pair, Shape, training_pair

Item = TypeVar("Item")

_RUN = 8  # consecutive clips that one worker makes, as a source may cut them from one scene
_MOST_WORKERS = 14
_NUMBERS = 10**8  # for each bucket and rank


@dataclass(frozen=True)
class Bucket:
    shape: Shape
    batch: int  # on each rank
    share: float = 1.0  # of the steps
    uses: int = 1  # of a clip, on average. Above 1, every clip stays in memory.
    first_steps: int = 0  # of the stage, which it has to itself

    def made_by(self, turn: int) -> int:
        """How many clips it has needed, up to and with that turn."""
        return self.batch + turn * self.batch // self.uses if turn >= 0 else 0


@dataclass(frozen=True)
class _Pairs(Dataset[Any]):
    clips: Clips
    seed: int

    def __getitem__(self, job: tuple[Shape, range]) -> list[tuple[str, Pair]] | HardmileError:
        shape, numbers = job
        try:
            clips = ((self.clips(n, shape), keyed_rng("pair", self.seed, n)) for n in numbers)
            return [(clip.scene.drive, training_pair(clip, rng)) for clip, rng in clips]
        except HardmileError as error:  # raised by a worker, it would arrive wrapped in a traceback
            return HardmileError(str(error))


class Feed(Generic[Item]):
    """All ranks take the same bucket at a step. Steps must be asked for in order."""

    def __init__(
        self,
        clips: Clips,
        buckets: Sequence[Bucket],
        steps: range,
        seed: int,
        rank: Rank,
        prepare: Callable[[Pair], Item],
    ) -> None:
        self._buckets, self._seed, self._rank, self._prepare = buckets, seed, rank, prepare
        shares = np.array([bucket.share for bucket in buckets])
        self._order = keyed_rng("buckets", seed).choice(len(buckets), steps.stop, p=shares / shares.sum())
        self._turns = np.zeros(steps.stop, int)
        for index, bucket in enumerate(buckets):
            self._order[: bucket.first_steps] = index
        for index in range(len(buckets)):
            self._turns[self._order == index] = np.arange((self._order == index).sum())
        self._kept: dict[tuple[int, int], Item] = {}
        self.drives: set[str] = set()
        jobs, spare_cores = list(self._jobs(steps)), (os.cpu_count() or 1) // rank.count - 2
        loader = DataLoader(
            _Pairs(clips, seed),
            batch_size=None,
            sampler=[(buckets[index].shape, self._numbers(index, run)) for index, run in jobs],
            collate_fn=_unchanged,
            # A CPU has no core to spare.
            num_workers=min(max(spare_cores, 0), _MOST_WORKERS) if rank.device.type == "cuda" else 0,
        )
        self._made = zip(jobs, loader, strict=True)

    def batch(self, step: int) -> list[Item]:
        index, turn = self._order[step], self._turns[step]
        bucket = self._buckets[index]
        old, made = bucket.made_by(turn - 1), bucket.made_by(turn)
        while (index, made - 1) not in self._kept:
            (own, run), pairs = next(self._made)
            if isinstance(pairs, HardmileError):
                raise pairs
            for place, (drive, pair) in zip(run, pairs, strict=True):
                self._kept[own, place] = self._prepare(pair)
                self.drives.add(drive)
        if bucket.uses == 1:
            return [self._kept.pop((index, place)) for place in range(old, made)]
        rng = keyed_rng("again", self._seed, self._rank.index, step)
        # Leaning to the later clips, which have fewer steps left.
        again = (old * rng.random(bucket.batch - (made - old)) ** 0.6).astype(int)
        return [self._kept[index, place] for place in (*range(old, made), *again)]

    def _jobs(self, steps: range) -> Iterator[tuple[int, range]]:
        ordered: dict[int, int] = {}
        for step in steps:
            index, turn = self._order[step], self._turns[step]
            bucket = self._buckets[index]
            if bucket.uses == 1:
                yield index, range(bucket.made_by(turn - 1), bucket.made_by(turn))
                continue
            while (first := ordered.get(index, 0)) < bucket.made_by(turn):
                ordered[index] = first + min(_RUN, bucket.batch)
                yield index, range(first, ordered[index])

    def _numbers(self, index: int, run: range) -> range:
        first = _NUMBERS * (self._rank.index * len(self._buckets) + int(index))
        return range(first + run.start, first + run.stop)


def _unchanged(made: Any) -> Any:
    return made
