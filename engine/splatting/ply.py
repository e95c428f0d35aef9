"""The PLY file of the original 3D Gaussian Splatting, which splat viewers open."""

import math

import torch
from torch.nn import functional

from hardmile.engine.scene.conventions import STEP_S
from hardmile.engine.storage import Folder

from .frames import mapped, row_maps
from .graph import STATIC, SceneGraph
from .raster.layout import COLOUR, LOG_SCALE, LOGIT, MEAN, QUATERNION
from .tables import Loan

PLY_FILE = "scene.ply"
_HARMONIC_0, _HARMONIC_1 = math.sqrt(1 / (4 * math.pi)), math.sqrt(3 / (4 * math.pi))
_COUNTS = {"f_dc_": 3, "f_rest_": 9, "opacity": 0, "scale_": 3, "rot_": 4}


def write_ply(folder: Folder, graph: SceneGraph) -> None:
    """The scenery, and the actors as they were at the first keyframe. There is no sky."""
    step, parts = graph.steps[0], [graph.tables[name] for name in STATIC]
    there, poses = graph.logged_poses(step * STEP_S)
    nodes, shifts = graph.nodes(Loan(graph.tables), there, graph.moment(step))
    sheens = [rows.new_zeros(len(rows), 3, 3) for rows in parts]
    for node, row_map in zip(nodes, shifts @ graph.tensor(row_maps(poses)), strict=True):
        sheen = torch.zeros_like(node.rows) if node.sheen is None else node.sheen
        parts += [node.posed(row_map, None), mapped(node.shadow, row_map)]
        sheens += [
            row_map[MEAN, MEAN].T @ sheen[:, :9].reshape(-1, 3, 3),
            sheen.new_zeros(len(node.shadow), 3, 3),
        ]
    rows, (x, y, z) = torch.cat(parts), torch.cat(sheens).unbind(1)
    columns = (
        functional.pad(rows[:, MEAN], (0, 3)),  # and normals, which are unused
        (rows[:, COLOUR] - 0.5) / _HARMONIC_0,
        torch.stack([-y, z, -x], 2).flatten(1) / _HARMONIC_1,
        rows[:, LOGIT, None],
        rows[:, LOG_SCALE],
        functional.normalize(rows[:, QUATERNION], dim=1),
    )
    names = ["x", "y", "z", "nx", "ny", "nz"]
    names += [f"{name}{index}" for name, count in _COUNTS.items() for index in range(count) or [""]]
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [*(f"property float {name}" for name in names), "end_header\n"]
    with folder.publish(PLY_FILE) as stream:
        stream.write("\n".join(header).encode() + torch.cat(columns, 1).cpu().numpy().astype("<f4").tobytes())
