"""What an evaluation does, other than which weights and scenes it takes. It loads without torch."""

from dataclasses import dataclass

NO_FEATURES = "none"


@dataclass
class Settings:
    seed: int = 0
    clips: int = 16
    frames: int | None = None  # the weights' own
    ablations: bool = True
    detector_steps: int = 700
    features: str = "facebook/dinov2-small"  # an image model of transformers, or "none"
    inception: str | None = None  # TorchScript files, for FID and FVD proper
    i3d: str | None = None
    videos: bool = True  # written out as MP4
