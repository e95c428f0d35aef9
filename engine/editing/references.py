"""The one picture from which a world model takes an agent's look."""

import hashlib
import io
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from hardmile.engine.logs.files import decoding, read_bytes
from hardmile.engine.storage import BadInput, Location
from hardmile.engine.world_model.controls import GREY

_LEAST_PX, _KEPT_PX = 8, 512


@dataclass(frozen=True)
class Reference:
    digest: str  # of its pixels, so the file may move
    pixels: np.ndarray = field(compare=False, repr=False)  # (h, w, 3) uint8


def read_reference(file: Location) -> Reference:
    """A cut-out is cropped to what is opaque, and put on grey."""
    content = io.BytesIO(read_bytes(file))
    with decoding(file):
        try:
            image = Image.open(content, formats=("JPEG", "PNG", "WEBP"))
        except UnidentifiedImageError:
            raise BadInput(file, "is not a JPEG, PNG or WebP image") from None
        if image.mode.startswith("I"):
            raise BadInput(file, "has 16-bit grey values, as a depth map does; give a photograph")
        upright = ImageOps.exif_transpose(image).convert("RGBA")
    if not (opaque := upright.getbbox()):
        raise BadInput(file, "is wholly transparent")
    upright = upright.crop(opaque)
    if min(upright.size) < _LEAST_PX:
        raise BadInput(file, f"shows {upright.width} x {upright.height} pixels; a side needs {_LEAST_PX}")
    upright.thumbnail((_KEPT_PX, _KEPT_PX))
    backdrop = Image.new("RGBA", upright.size, (GREY,) * 3)
    pixels = np.asarray(Image.alpha_composite(backdrop, upright).convert("RGB"))
    return Reference(hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:16], pixels)
