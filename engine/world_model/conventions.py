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
    guidance: float = 6.0
    prompt: str = "A driving scene, filmed from a car."
    negative_prompt: str = ""
    text_encoder: str = HASHED
    # CompoSIA's release and Cosmos differ in these.
    layout: str = "map"  # or "wireframe", or "scenario" for Cosmos' world-scenario map
    front_only: bool = False  # it makes one view, which must look ahead
    inpaints: bool = True  # it takes reference images, and holes in the first frame
    textured_cue: bool = False  # references lie on a texture instead of grey
    guides_controls: bool = True  # guidance is by the layout and the action too, and not the text alone
    cue_cell_px: int = 8
    blanks_hole: bool = True  # before the VAE, whose latents round the hole would tell what was in it
    fresh_cue_noise: bool = False
    stock_schedule: bool = False  # diffusers' default levels, whose last one clean tokens get instead of 0


@dataclass(frozen=True)
class Sampling:
    """None stands for the weights' own."""

    steps: int | None = None
    guidance: float | None = None
    identity_until: float = IDENTITY_UNTIL
    caching: bool = False  # about halves the network's passes, and changes the video a little
