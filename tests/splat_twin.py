"""The rasteriser in plain torch: every Gaussian over every pixel."""

import torch

from hardmile.engine.splatting.raster import Lens


def random_scene(seed, count, width=70, height=45, antialiased=True):
    """Gaussians of all shapes and opacities; some are beside or behind the camera."""
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randn(count, 16, generator=generator)
    rows[:, :3] = rows[:, :3] * torch.tensor([3.0, 2.0, 3.0]) + torch.tensor([0.0, 0.0, 5.0])
    rows[:, 3:6] = rows[:, 3:6] - 1.8
    rows[:, 10] *= 4
    x, y, z = 0.1 * torch.randn(3, generator=generator)
    pose = torch.linalg.matrix_exp(torch.tensor([[0, -z, y, x], [z, 0, -x, y], [-y, x, 0, z], [0, 0, 0, 0]]))
    return rows, pose, Lens(0.8 * width, 0.9 * width, 0.45 * width, 0.52 * height, width, height, antialiased)


def weights_of(rows, pose, lens, nudges=0.0):
    """Each Gaussian's share (N, H, W) of each pixel, and its camera z. `nudges` (N, H, W, 2) move centres."""
    w, x, y, z = torch.nn.functional.normalize(rows[:, 6:10], dim=1).T
    rotation = torch.stack(
        [
            *(1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
            *(2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
            *(2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
        ],
        1,
    ).view(-1, 3, 3)
    centre = rows[:, :3] @ pose[:3, :3].T + pose[:3, 3]
    depth = centre[:, 2]
    focal, middle = rows.new_tensor([lens.fx, lens.fy]), rows.new_tensor([lens.cx, lens.cy])
    size = rows.new_tensor([lens.width, lens.height])
    bearing = centre[:, :2] / depth[:, None]
    held = bearing.clamp((-0.15 * size - middle) / focal, (1.15 * size - middle) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(rows), 2, 2), -held[..., None]], 2)
    axes = (
        jacobian * (focal / depth[:, None])[..., None] @ pose[:3, :3] @ (rotation * rows[:, None, 3:6].exp())
    )
    sharp = axes @ axes.mT
    blurred = sharp + 0.3 * torch.eye(2)
    opacity = rows[:, 10].sigmoid() * ((sharp.det() / blurred.det()).sqrt() if lens.antialiased else 1)
    pixels = torch.stack(
        torch.meshgrid(torch.arange(lens.width), torch.arange(lens.height), indexing="xy"), 2
    )
    offsets = pixels + 0.5 - (bearing * focal + middle)[:, None, None] - nudges
    power = torch.einsum("nhwi,nij,nhwj->nhw", offsets, blurred.inverse(), offsets)
    alpha = (opacity[:, None, None] * torch.exp(-power / 2)).clamp(max=0.999)
    alpha = alpha * (alpha >= 1 / 255) * (depth > 0.2)[:, None, None]
    order = depth.argsort(stable=True)
    after = torch.cumprod(1 - alpha[order], 0)
    weights = alpha[order] * after / (1 - alpha[order]) * (after > 1e-4)
    return weights[order.argsort()], depth


def rasterise(rows, pose, lens, nudges=0.0):
    weights, depth = weights_of(rows, pose, lens, nudges)
    values = torch.cat([rows[:, 11:14], depth[:, None], torch.ones_like(depth)[:, None]], 1)
    return torch.einsum("nhw,nc->chw", weights, values)
