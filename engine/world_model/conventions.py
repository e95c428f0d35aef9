"""How a set of weights expects to be driven. A weights file holds its own."""

from dataclasses import dataclass

HASHED = "hashed"  # the text encoder that needs no weights
IDENTITY_UNTIL = 0.4  # T_id when sampling, before the shift


@dataclass(frozen=True)
class Conventions:
    height: int = 256
    width: int = 512
    frames: int = 33  # in one pass; a longer video goes on from the last of them
    frame_steps: int = 1  # of 0.1 s between frames
    steps: int = 50
    shift: float = 5.0
    guidance: float = 6.0  # by the text
    prompt: str = "A driving scene, filmed from a car."
    negative_prompt: str = ""
    text_encoder: str = HASHED
    # CompoSIA's release differs in these.
    layout: str = "map"  # or "wireframe"
    cue_cell_px: int = 8
    fresh_cue_noise: bool = False
    stock_schedule: bool = False  # diffusers' default levels, whose last one clean tokens get instead of 0


@dataclass(frozen=True)
class Sampling:
    """None stands for the weights' own."""

    steps: int | None = None
    guidance: float | None = None
    identity_until: float = IDENTITY_UNTIL
    guidance_every: int = 1  # steps; between them, the last difference that the text made is used again
