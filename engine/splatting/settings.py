"""What decides a reconstruction, other than its log."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    width: int = 400  # pixels along each picture's longer side
    passes: int = 40  # how often training sees each picture
    holdout_every: int = 0  # leaves out every such keyframe, from the middle of the first stretch
    seed: int = 0
    # For ablations.
    road: bool = True
    lidar: bool = True
    appearance: bool = True

    def holds_out(self, keyframe: int) -> bool:
        return self.holdout_every > 0 and keyframe % self.holdout_every == self.holdout_every // 2
