"""What each piece of work costs before a run has measured it. docs/sizing.md says where each figure is from.

Seconds are of one core of an AMD EPYC. Those of a GPU are assumptions, as nothing has run on one.
"""

from dataclasses import dataclass

_WIDTH = 400


@dataclass(frozen=True)
class Cost:
    item: str
    seconds: float = 0.0
    kilobytes: float = 0.0  # on disk
    # The powers of the pictures' width by which the two grow from a width of 400.
    time_power: float = 0.0
    size_power: float = 0.0
    gpu_seconds: float | None = None  # of an H100
    measured: bool = True  # on a CPU

    def time_s(self, width: int, on_gpu: bool) -> float:
        seconds = self.gpu_seconds if on_gpu and self.gpu_seconds is not None else self.seconds
        return seconds * (width / _WIDTH) ** self.time_power

    def size_bytes(self, width: int) -> float:
        return 1e3 * self.kilobytes * (width / _WIDTH) ** self.size_power


COSTS = {
    "read": Cost("a scene without pictures", 0.04, 114),
    "read_pictured": Cost("a scene with pictures", 2.2, 367),
    "mine": Cost("a window", 0.0023, 0.1),
    "rules": Cost("a verified variant", 0.012),
    "behavior_flow": Cost("a verified variant", 0.058),
    "probe": Cost("a verified variant", 0.0009),
    "select": Cost("a verified variant", 0.00006),
    "commit": Cost("a sample and its rollout", 0.0005, 33),
    "layout": Cost("a picture", 0.0018, 1.5, 1.5, 0.9),
    "layout_lidar": Cost("a sweep, timed with the pictures", 0, 32),
    "splat_start": Cost("a logged picture", 0.23, 271, 1.5, 2),
    "splat_pass": Cost("a logged picture, once", 0.13, 0, 1.5, gpu_seconds=0.013),
    "splat": Cost("a picture", 0.155, 109, 1.0, 1.7, gpu_seconds=0.03),
    "splat_lidar": Cost("a sweep, timed with the pictures", 0, 160),
    "tiny": Cost("a camera's video", 0.42, 17, 0, 1.6, gpu_seconds=0.04),
    "composia": Cost("a camera's video", 65_000, 31, 0, 1.6, gpu_seconds=15, measured=False),
    "cosmos": Cost("a camera's video", 200_000, 31, 0, 1.6, gpu_seconds=45, measured=False),
}
STEPS = {"tiny": 10, "composia": 50, "cosmos": 50}  # of denoising, in the figures above
A100_SLOWDOWN = 2.5  # for a world model
CACHING_SHARE = 0.5
PLY_SHARE = 1.1  # of its reconstruction's size
YIELD = 0.8  # of the scenes that give samples, and so of the quotas that are met
