"""The CPU back end: the Numba kernels as torch functions."""

from dataclasses import astuple
from typing import Any

import numpy as np
import torch

from . import projection, tiles
from .lanes import LANES
from .layout import COLUMNS, Lens, Tally
from .threads import in_parts

_ROWS_A_THREAD = 4096  # fewer are not worth waking one for


def floats(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to(torch.float32).contiguous().numpy()


def _optics(lens: Lens) -> projection.Optics:
    return tuple(map(float, astuple(lens)))  # type: ignore[return-value]


def visible(rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens) -> torch.Tensor:
    kept, indices = np.empty(-(-len(rows) // LANES), np.uint16), np.empty(len(rows), np.int64)
    camera = floats(camera_from_world), _optics(lens)
    in_parts(projection.cull, floats(rows), *camera, kept, most=len(rows) // _ROWS_A_THREAD)
    return torch.from_numpy(indices[: projection.set_bits(kept, indices)])


class _Rasterise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, rows: torch.Tensor, camera_from_world: torch.Tensor, lens: Lens, tally: Tally | None
    ) -> torch.Tensor:
        scene = floats(rows), floats(camera_from_world), _optics(lens)
        # torch's memory starts on a cache line, so no row straddles two.
        footprints = torch.empty(-(-len(rows) // LANES) * LANES, COLUMNS).numpy()
        in_parts(projection.project, *scene, footprints, most=len(rows) // _ROWS_A_THREAD)
        across, down = -(-lens.width // tiles.TILE_PX), -(-lens.height // tiles.TILE_PX)
        lists = tiles.sort_into_tiles(footprints[: len(rows)], across, down)
        picture = torch.empty(5, lens.height, lens.width)
        in_parts(tiles.blend, footprints, *lists, picture.numpy(), most=across * down // 4)
        context.save_for_backward(rows, picture)
        context.state = scene, footprints, lists, tally
        return picture

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (rows, picture), (scene, footprints, lists, tally) = context.saved_tensors, context.state
        starts, entries, blocks = lists
        by_entry = torch.empty(len(entries), COLUMNS).numpy()
        pictures = floats(picture), floats(gradient)
        in_parts(tiles.blend_backward, footprints, *lists, *pictures, by_entry, most=len(starts) // 4)
        sums, counts = torch.zeros(footprints.shape), torch.empty(2, len(footprints))
        tiles.gather_sums(entries, blocks, by_entry, sums.numpy())
        by_chunk = torch.zeros(-(-len(sums) // projection.CHUNK), COLUMNS)
        outputs = sums.numpy(), by_chunk.numpy(), counts.numpy()
        in_parts(projection.project_backward, *scene, *outputs, most=len(rows) // _ROWS_A_THREAD)
        if tally is not None:
            tally.weight, tally.pull = counts[:, : len(rows)]
        return sums[: len(rows)], by_chunk.sum(0).view(4, 4), None, None


rasterise = _Rasterise.apply
