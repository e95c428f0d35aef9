"""The model's sizes, and how each is trained."""

from dataclasses import dataclass, replace

from .clips import Shape
from .codec import CodecShape
from .conventions import Conventions
from .feed import Bucket
from .network import Architecture

WAN_REPOSITORY = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"


@dataclass(frozen=True)
class Stage:
    steps: int
    buckets: tuple[Bucket, ...]
    rate: float = 1e-5
    action_rate: float = 2e-4
    warm_up_steps: int = 500
    from_scratch: bool = False  # Muon and a falling rate, in place of the paper's AdamW


@dataclass(frozen=True)
class Preset:
    architecture: Architecture
    codec: CodecShape
    conventions: Conventions
    vae: Stage
    flow: Stage
    crop_px: int  # the side of the squares that the VAE learns from
    kl_weight: float
    branch_dropout: float = 0.0  # of clips that lose one action branch, so that each can be measured alone
    box_weight: float = 0.0  # added to the loss's weight inside the boxes
    recompute: bool = False  # blocks in the backward pass, to save memory


WAN = Preset(
    Architecture(),
    CodecShape(),
    Conventions(guidance=3.0, text_encoder=WAN_REPOSITORY),
    vae=Stage(100_000, (Bucket(Shape(1, 9, 256, 512), batch=2),)),
    flow=Stage(
        20_000,
        (
            Bucket(Shape(1, 33, 256, 512), batch=4, share=0.5),
            Bucket(Shape(6, 17, 256, 512), batch=1, share=0.3),
            Bucket(Shape(1, 33, 480, 960), batch=1, share=0.2),
        ),
    ),
    crop_px=256,
    kl_weight=1e-6,
    recompute=True,
)

TINY = Preset(
    Architecture(4, 32, layers=6, ffn_width=384, text_width=32, time_width=64, predicts_data=True),
    CodecShape(16, (1, 2, 4, 4), 1, looks_back=False),
    Conventions(
        64, 128, frames=9, frame_steps=5, steps=10, shift=3.0, guidance=2.0, prompt="The town by day."
    ),
    vae=Stage(4_000, (Bucket(Shape(6, 1, 64, 128), batch=10, uses=32),), 4e-3, 4e-3, 50, True),
    flow=Stage(
        7_000,
        (
            Bucket(Shape(1, 9, 64, 128), batch=5, share=0.68, uses=14),
            Bucket(Shape(1, 3, 64, 128), batch=10, share=0.18, uses=10, first_steps=250),
            Bucket(Shape(6, 5, 64, 128), batch=1, share=0.11, uses=10),
            Bucket(Shape(1, 5, 96, 192), batch=4, share=0.03, uses=10),
        ),
        4e-3,
        4e-3,
        50,
        True,
    ),
    crop_px=48,
    kl_weight=4e-3,
    branch_dropout=0.2,
    box_weight=2.0,
)

# For trained `tiny` weights on a CPU: the paper's optimiser, at rates that suit so small a model.
TINY_TUNING = replace(
    TINY,
    vae=Stage(100, (Bucket(Shape(1, 1, 64, 128), batch=8, uses=4),), 2e-4, 2e-4, 10),
    flow=Stage(
        300,
        (Bucket(Shape(1, 9, 64, 128), batch=2, share=0.8, uses=4), Bucket(Shape(6, 5, 64, 128), 1, 0.2, 4)),
        2e-4,
        4e-4,
        10,
    ),
)

PRESETS = {"wan-1.3b": WAN, "tiny": TINY}
