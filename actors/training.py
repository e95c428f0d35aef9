"""What each training worker does: build the recipe, resume, run the loop, and write the results."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from hardmile.engine.learning import (
    WEIGHTS_FILE,
    Checkpoint,
    Rank,
    Recipe,
    Report,
    load_checkpoint,
    save_checkpoint,
    save_share,
    train,
)
from hardmile.engine.logs import LogEntry
from hardmile.engine.storage import Folder

HISTORY_FILE = "losses.jsonl"


@dataclass(frozen=True)
class Training:
    build_recipe: Callable[..., Recipe]  # takes `rank` and `logs`
    logs: Sequence[LogEntry]
    out: Folder
    checkpoint_every_s: float

    def __call__(self, rank: Rank, on_progress: Callable[[Report], None]) -> None:
        recipe = self.build_recipe(rank=rank, logs=list(self.logs))
        train(
            recipe,
            rank,
            resume=load_checkpoint(self.out, rank.index),
            on_checkpoint=self._save,
            on_share=partial(save_share, self.out, rank.index),
            on_progress=on_progress,
            checkpoint_every_s=self.checkpoint_every_s,
        )
        if rank.index == 0:
            recipe.export(self.out, WEIGHTS_FILE)

    def _save(self, checkpoint: Checkpoint) -> None:
        # First, so that the last checkpoint never stands beside a shorter history.
        with self.out.publish(HISTORY_FILE) as stream:
            stream.write("".join(json.dumps(vars(report)) + "\n" for report in checkpoint.history).encode())
        save_checkpoint(self.out, checkpoint)
