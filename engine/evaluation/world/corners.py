"""Corners of a video, followed from frame to frame."""

from typing import Any, NamedTuple

import cv2
import numpy as np

SPAN = 4  # frames that one corner is followed through
_ENLARGED = 2  # the tracker's windows are too coarse for pictures this small
_CORNERS = 150  # in each frame
_ROUND_TRIP_PX = 0.5


class Corners(NamedTuple):
    frames: np.ndarray  # (N,) where each was found
    places: np.ndarray  # (N, SPAN, 2) u and v there and in the frames before; NaN once it is lost


def follow_corners(video: np.ndarray, ignored: np.ndarray) -> Corners:
    """Backwards in time, as all that a camera sees while driving ahead was in view before."""
    size = _ENLARGED * video.shape[2], _ENLARGED * video.shape[1]
    grey = [
        cv2.resize(cv2.cvtColor(f, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_CUBIC) for f in video
    ]
    frames, found = [np.empty(0, int)], [np.empty((0, SPAN, 2))]
    for frame in range(1, len(video)):
        free = (~ignored[frame]).astype(np.uint8).repeat(_ENLARGED, axis=0).repeat(_ENLARGED, axis=1)
        points = cv2.goodFeaturesToTrack(grey[frame], _CORNERS, 0.003, 4 * _ENLARGED, mask=free, blockSize=7)
        if points is None:
            continue
        places, kept = np.full((len(points), SPAN, 2), np.nan), np.arange(len(points))
        places[:, 0] = points[:, 0]
        for back in range(1, min(frame + 1, SPAN)):
            if len(kept):
                later, earlier = grey[frame - back + 1], grey[frame - back]
                moved = _followed(later, earlier, points)
                apart = np.linalg.norm(_followed(earlier, later, moved) - points, axis=2)[:, 0]
                points, kept = (each[apart < _ROUND_TRIP_PX * _ENLARGED] for each in (moved, kept))
                places[kept, back] = points[:, 0]
        found.append((places[np.isfinite(places[:, 1, 0])] + 0.5) / _ENLARGED)
        frames.append(np.full(len(found[-1]), frame))
    return Corners(np.concatenate(frames), np.concatenate(found))


def _followed(source: np.ndarray, target: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A point that is lost lands far outside the picture."""
    unset: Any = None
    moved, found, _ = cv2.calcOpticalFlowPyrLK(source, target, points, unset, winSize=(15, 15), maxLevel=3)
    return np.where(found[..., None] > 0, moved, np.float32(-1000))
