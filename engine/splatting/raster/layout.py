"""What the rasteriser takes and gives, on either back end."""

from dataclasses import dataclass

import torch

# A Gaussian is one row of sixteen float32, which is one cache line and one vector.
COLUMNS = 16
MEAN, LOG_SCALE, QUATERNION, COLOUR = slice(0, 3), slice(3, 6), slice(6, 10), slice(11, 14)
LOGIT = 10  # of the opacity
INTENSITY, STRIDE = 14, 15  # not drawn: LiDAR intensity, and how far in metres training may move the mean

# A picture is (5, H, W): colour, then the blended camera z, both weighted by alpha; then alpha.
RGB, DEPTH, ALPHA = slice(0, 3), 3, 4

# gsplat 1.5's conventions.
BLUR_PX2 = 0.3
LEAST_ALPHA, MOST_ALPHA = 1 / 255, 0.999
LEAST_TRANSMITTANCE = 1e-4
GUARD_BAND = 0.15  # of the picture; the projection is linearised no further outside it
NEAR_M = 0.2


@dataclass(frozen=True)
class Lens:
    """A pinhole. The centre of the first pixel is at 0.5, 0.5."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    antialiased: bool = True  # whether opacity makes up for the blur that is added to each footprint

    def matrix(self, device: torch.device) -> torch.Tensor:
        return torch.tensor([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], device=device)


@dataclass
class Tally:
    """The backward pass fills these in, with a value for each Gaussian."""

    weight: torch.Tensor = torch.empty(0)  # noqa: RUF009  how many pixels' worth of the picture it made
    pull: torch.Tensor = torch.empty(0)  # noqa: RUF009  the length of AbsGS's gradient at its centre, a pixel
