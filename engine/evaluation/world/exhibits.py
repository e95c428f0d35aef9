"""What an evaluation leaves to look at: MP4 clips, and a contact sheet."""

import io
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from hardmile.engine.rendering.views import png
from hardmile.engine.storage import Folder

from .cases import EDITS
from .footage import Case
from .reading import HEIGHT, WIDTH

SHEET = "sheet.png"
_SHEET_CASES = 6


def write_video(folder: Folder, name: str, video: np.ndarray, frame_s: float) -> None:
    import av

    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        rate = 1 / Fraction(frame_s).limit_denominator(100)
        stream: Any = container.add_stream("libx264", rate, {"crf": "10"})
        stream.height, stream.width, stream.pix_fmt = *video.shape[1:3], "yuv420p"
        for picture in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")))
        container.mux(stream.encode())
    with folder.publish(f"{name.replace('/', '_')}.mp4") as out:
        out.write(file.getvalue())


def strip_of(case: Case, generated: Mapping[str, np.ndarray]) -> np.ndarray:
    """True over generated: the first frame or the reference, then each edit at one late frame."""
    request, frame = case.request, case.request.late[-1]
    rows = [[_tile(case.truths["unedited"][0], "first frame")], [_tile(case.reference, "reference image")]]
    for edit in EDITS:
        asked = request.scripts[edit].rectangles(request.vehicle)[0, frame]
        truth = case.truths.get(edit, np.zeros_like(generated[edit]))
        rows[0].append(_tile(truth[frame], f"{edit}: {'true' if edit in case.truths else 'no truth'}"))
        rows[1].append(_tile(generated[edit][frame], f"{edit}: model", asked))
    return np.pad(np.vstack([np.hstack(row) for row in rows]), ((0, 4), (0, 0), (0, 0)))


def _tile(picture: np.ndarray, title: str, asked: np.ndarray | None = None) -> np.ndarray:
    tile = Image.fromarray(picture).resize((WIDTH, HEIGHT))
    pen = ImageDraw.Draw(tile)
    pen.text((2, HEIGHT - 12), title, "white", stroke_width=1, stroke_fill="black")
    if asked is not None:
        edges = asked * np.tile([WIDTH / picture.shape[1], HEIGHT / picture.shape[0]], 2)
        pen.rectangle((edges + np.array([-1, -1, 0, 0])).tolist(), outline="yellow")
    return np.asarray(tile)


def write_sheet(folder: Folder, strips: Sequence[np.ndarray]) -> None:
    with folder.publish(SHEET) as out:
        out.write(png(Image.fromarray(np.vstack(strips[:_SHEET_CASES]))))
