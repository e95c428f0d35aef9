"""Feature networks, and the Fréchet distance between two sets of features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hardmile.engine.storage import HardmileError, is_uri, local_copy, raise_if_fault, shown

_FRAME_PX, _CROP_PX = (112, 224), (112, 112)
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Between Gaussians fitted to (N, D) and (M, D). It is exact with fewer rows than columns too."""
    sets = first.astype(np.float64), second.astype(np.float64)
    a, b = (np.linalg.qr(each - each.mean(axis=0), mode="r") / np.sqrt(len(each) - 1) for each in sets)
    apart = sets[0].mean(axis=0) - sets[1].mean(axis=0)
    return float(apart @ apart + (a * a).sum() + (b * b).sum() - 2 * np.linalg.norm(a @ b.T, "nuc"))


class StandIn:
    """An image model of transformers. Its distances are neither FID nor FVD."""

    def __init__(self, name: str, device: str) -> None:
        from transformers import AutoModel
        from transformers.utils import logging

        logging.disable_progress_bar()
        self._device = device
        try:
            self._network: Any = (
                AutoModel.from_pretrained(local_copy(name) if is_uri(name) else name).to(device).eval()
            )
            self._features([np.zeros((*_FRAME_PX, 3), np.uint8)], _FRAME_PX)
        except Exception as error:  # the hub's, the network's and the model's own are of many kinds
            raise_if_fault(error)
            cause = str(error).strip().partition("\n")[0]
            raise HardmileError(f"the image model {shown(name)} cannot be used ({cause})") from error

    def describe(self, video: np.ndarray) -> dict[str, np.ndarray]:
        """A clip's features are the mean of its frames', and of their changes from frame to frame."""
        frames = self._features(list(video), _FRAME_PX)
        clip = np.concatenate([frames[1:].mean(axis=0), np.abs(np.diff(frames, axis=0)).mean(axis=0)])
        return {"frame_distance": frames[1:], "clip_distance": clip[None]}

    def likeness(self, crops: Sequence[np.ndarray], reference: np.ndarray) -> float:
        """The mean cosine, in which an empty crop counts as 0."""
        features = self._features([reference, *(crop for crop in crops if crop.size)], _CROP_PX)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        return float((features[1:] @ features[0]).sum() / len(crops))

    @torch.no_grad()
    def _features(self, pictures: Sequence[np.ndarray], size: tuple[int, int]) -> np.ndarray:
        sized = (
            functional.interpolate(
                _planes(each[None], self._device) / 255, size, mode="bilinear", antialias=True
            )
            for each in pictures
        )
        mean, deviation = torch.tensor([_MEAN, _DEVIATION], device=self._device)[..., None, None]
        pooled = self._network(pixel_values=(torch.cat(list(sized)) - mean) / deviation).pooler_output
        return pooled.flatten(1).float().cpu().numpy()


class Scripted:
    """StyleGAN's `inception-2015-12-05.pt` for `fid`, or StyleGAN-V's `i3d_torchscript.pt` for `fvd`."""

    def __init__(self, measure: str, file: str, device: str) -> None:
        self._measure, self._file, self._device = measure, shown(file), device
        try:
            self._network = torch.jit.load(local_copy(file), device).eval()
        except (OSError, RuntimeError, ValueError) as error:
            raise_if_fault(error)
            raise HardmileError(
                f"{self._file} is not a TorchScript file ({str(error).splitlines()[0]})"
            ) from error

    @torch.no_grad()
    def describe(self, video: np.ndarray) -> dict[str, np.ndarray]:
        frames = _planes(video, self._device)
        try:
            if self._measure == "fid":
                features = self._network(frames[1:], return_features=True)
            else:
                clip = frames.transpose(0, 1)[None].float().contiguous()
                features = self._network(clip, rescale=True, resize=True, return_features=True)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[0]
            raise HardmileError(
                f"{self._file} gives no features for {self._measure.upper()} ({cause})"
            ) from error
        return {self._measure: features.float().cpu().numpy()}


def _planes(pictures: np.ndarray, device: str) -> Tensor:
    return torch.tensor(pictures, device=device).permute(0, 3, 1, 2)
