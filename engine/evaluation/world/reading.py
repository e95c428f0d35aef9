"""What the instruments see in a video, and how that compares with a request."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image

from hardmile.engine.rendering import resized_camera

from .detector import Detector, Found
from .features import StandIn
from .footage import Case
from .odometry import estimate_path, path_errors
from .rectangles import overlaps, region

HEIGHT, WIDTH = 96, 192  # every video is read at this size, where the instruments are validated
_MARGIN_PX = 4  # round a vehicle, for its shadow
_LEVELS = 5  # of each channel, in a colour histogram


@dataclass(frozen=True, eq=False)
class Seen:
    video: np.ndarray  # (F, HEIGHT, WIDTH, 3)
    found: list[Found]
    path: np.ndarray  # (F, 3)


@dataclass(frozen=True)
class Reader:
    case: Case
    detector: Detector
    stand_in: StandIn | None = None

    def see(self, video: np.ndarray) -> Seen:
        """From the pixels and the calibration. It does not know what was asked for."""
        small = np.array(
            [Image.fromarray(f).resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR) for f in video]
        )
        found = self.detector.find(small)
        camera = resized_camera(self.case.request.scripts["unedited"].camera(0, 0), WIDTH, HEIGHT)
        return Seen(
            small, found, estimate_path(small, camera, self.case.frame_s, np.array([f.mask for f in found]))
        )

    def score(self, seen: Seen, edit: str, unedited: Seen) -> dict[str, float]:
        """Against that edit's request, and against the unedited video of the same source."""
        request = self.case.request
        script, shown, late = request.scripts[edit], request.shown, request.late
        asked, before = self._asked(edit), self._asked("unedited")
        now, was = _matched(seen, asked), _matched(unedited, before)
        crops, old_crops = (
            [s.video[f][region(at[f])] for f in shown] for s, at in ((seen, now), (unedited, was))
        )
        likeness = [colour_likeness(crop, self.case.reference) for crop in crops]

        change = np.abs(seen.video.astype(np.float32) - unedited.video).mean(axis=3)
        elsewhere = np.ones(change.shape, bool)
        for frame, rectangles in product(range(len(change)), (asked, before)):
            elsewhere[frame][region(rectangles[frame], _MARGIN_PX)] = False

        camera = script.camera(0, 0)
        scores = {
            "iou": overlaps(now, asked)[late].mean(),
            "found": now[late].any(axis=1).mean(),
            "reference_likeness": np.mean(likeness),
            "drift": likeness[0] - likeness[-1],
            **path_errors(seen.path, script.world_from_ego, camera),
            "place_kept": overlaps(now, was)[late].mean(),
            "look_kept": np.mean([colour_likeness(*pair) for pair in zip(crops, old_crops, strict=True)]),
            "vehicle_change": np.mean([change[frame][region(asked[frame])].mean() for frame in shown]),
            "other_change": change[elsewhere].mean(),
            **{f"{key}_change": v for key, v in path_errors(seen.path, unedited.path, camera).items()},
        }
        if self.stand_in and edit == "reference":
            scores["feature_likeness"] = self.stand_in.likeness(crops, self.case.reference)
        return {key: float(value) for key, value in scores.items()}

    def _asked(self, edit: str) -> np.ndarray:
        script = self.case.request.scripts[edit]
        _, _, height, width = script.shape
        return script.rectangles(self.case.request.vehicle)[0] * np.tile([WIDTH / width, HEIGHT / height], 2)


def _matched(seen: Seen, asked: np.ndarray) -> np.ndarray:
    """(F, 4): the vehicle found that overlaps the request most; zeros if none does."""
    matched = np.zeros(asked.shape)
    for frame, (found, wanted) in enumerate(zip(seen.found, asked, strict=True)):
        if (shares := overlaps(found.rectangles, wanted)).any():
            matched[frame] = found.rectangles[shares.argmax()]
    return matched


def colour_likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The intersection of two crops' colour histograms, from 0 to 1. It is 0 if one is empty."""
    return float(np.minimum(_histogram(first), _histogram(second)).sum())


def _histogram(crop: np.ndarray) -> np.ndarray:
    """Each pixel is shared among its nearest bins, so that a slight change of colour counts as one."""
    levels = crop.reshape(-1, 3).T[..., None] / 255 * (_LEVELS - 1)
    red, green, blue = (1 - np.abs(levels - np.arange(_LEVELS))).clip(0)
    return np.einsum("nr,ng,nb->rgb", red, green, blue) / max(len(red), 1)
