"""The drivable area from nuScenes' raster mask, a PNG that decodes to over a gigabyte."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np
import shapely
from PIL import Image

from .areas import polygons_of
from .files import decoding, read_bytes
from .limits import MAX_EXTENT_M, Defect, check_limit
from .nuscenes_devkit import import_extra

_PIXEL_M = 0.1
_BAND_ROWS = 32
_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def read_mask(file: str, region: shapely.Geometry) -> shapely.Geometry:
    content = read_bytes(file)
    with decoding(file):
        width, height, *layout = struct.unpack_from(">IIBBBBB", content, 16)
        if not content.startswith(_SIGNATURE) or layout != [8, 0, 0, 0, 0]:
            raise Defect("is not an 8-bit grey PNG without interlacing, as nuScenes' masks are")
        check_limit(max(width, height) * _PIXEL_M, MAX_EXTENT_M, "m between the ends of its map")
        x0, y0, x1, y1 = (round(bound / _PIXEL_M) for bound in region.bounds)
        columns, rows = (
            range(width)[max(x0, 0) : max(x1, 0)],
            range(max(height - y1, 0), min(height - y0, height)),
        )
        if not columns or not rows:
            raise Defect("does not cover the scene")
        pixels = crop_png(content, width, rows, columns)
        cv2 = import_extra("cv2")
        contours, tree = cv2.findContours(pixels, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        if not contours:
            raise Defect("has no road near the scene")
        # Half a pixel's staircase is noise, not shape.
        rings = [cv2.approxPolyDP(contour, 1.0, True)[:, 0] for contour in contours]
        rings = [(ring * [1, -1] + [columns.start, height - rows.start]) * _PIXEL_M for ring in rings]
        roads = [
            shapely.union_all(polygons_of([ring])).difference(
                shapely.union_all(polygons_of(rings[hole] for hole in np.flatnonzero(tree[0, :, 3] == outer)))
            )
            for outer, ring in enumerate(rings)
            if tree[0, outer, 3] < 0
        ]
        # Contours run through the centres of the outermost pixels.
        return shapely.union_all(roads).buffer(_PIXEL_M / 2, join_style="mitre").intersection(region)


def crop_png(content: bytes, width: int, rows: range, columns: range) -> np.ndarray:
    """Part of an 8-bit grey PNG, holding only a band of rows at a time."""
    above, kept, top = np.zeros(columns.stop, np.uint8), [], 0
    for band in _bands(content, width):
        # A row is a filter's number, then its differences from the pixels to the left and above.
        # Filters 0 and 1 look only left, so the rows before the last such row can be passed over.
        wanted = top + len(band) > rows.start
        first = 0 if wanted else np.flatnonzero(band[:, 0] <= 1).max(initial=0)
        filtered = b"\0" + above.tobytes() + band[first:, : columns.stop + 1].tobytes()
        size = columns.stop, len(band) - int(first) + 1
        decoded = np.asarray(Image.frombytes("L", size, zlib.compress(filtered, 0), "zip", "L"))[1:]
        if wanted:
            kept.append(decoded[max(rows.start - top, 0) : rows.stop - top, columns.start :].copy())
        above, top = decoded[-1], top + len(band)
        if top >= rows.stop:
            return np.concatenate(kept)
    raise Defect("is truncated")


def _bands(content: bytes, width: int) -> Iterator[np.ndarray]:
    inflater, size, pending, at = zlib.decompressobj(), _BAND_ROWS * (width + 1), b"", len(_SIGNATURE)
    while at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        chunk, at = content[at + 8 : at + 8 + length], at + length + 12
        while kind == b"IDAT" and (more := inflater.decompress(chunk, size - len(pending))):
            pending, chunk = pending + more, inflater.unconsumed_tail
            if len(pending) == size:
                yield np.frombuffer(pending, np.uint8).reshape(-1, width + 1)
                pending = b""
    if whole := len(pending) // (width + 1):
        yield np.frombuffer(pending, np.uint8, whole * (width + 1)).reshape(-1, width + 1)
