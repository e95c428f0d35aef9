"""DeepSpeed's ZeRO, on the process group that is already set up."""

import os
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .rank import Rank

_BUCKET_VALUES = 50_000_000


def deepspeed_on(device: torch.device) -> Any:
    """The module. It takes its device from the environment, and the kind of it at import."""
    os.environ |= {"DS_ACCELERATOR": device.type, "LOCAL_RANK": str(device.index or 0)}
    import deepspeed

    # Its shared-memory reduction needs a C++ compiler and 45 s. Without it, gloo does the same work.
    deepspeed.ops.__compatible_ops__ = {}
    deepspeed.utils.logger.setLevel("ERROR")
    return deepspeed


class ZeroOptimiser:
    """Stage 1: each rank keeps and updates its own share of an optimiser's state.

    Later stages reduce each gradient as it appears, and hang when ranks leave different parameters unused.
    """

    def __init__(self, module: nn.Module, base: torch.optim.Optimizer, rank: Rank, most_norm: float) -> None:
        self._base, self._parameters = base, list(module.parameters())
        self._rates = [group["lr"] for group in base.param_groups]
        bucket = min(sum(each.numel() for each in self._parameters), _BUCKET_VALUES)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # only counted
            "gradient_clipping": most_norm,
            "zero_optimization": {"stage": 1, "reduce_bucket_size": bucket},
        }
        strides = [each.stride() for each in self._parameters]
        for parameter in self._parameters:  # the engine fails on channels-last kernels
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        # The engine hooks what it is given, and `module` outlives it.
        self._engine = deepspeed_on(rank.device).initialize(
            model=nn.ModuleList([module]), optimizer=base, config=config
        )[0]
        weakref.finalize(self, _release, self._engine, self._parameters, strides).atexit = False

    def step(self, loss: Tensor, rate_share: float) -> None:
        for parameter in self._parameters:  # so that every rank reduces the same ones
            parameter.grad = torch.zeros_like(parameter)
        for group, rate in zip(self._base.param_groups, self._rates, strict=True):
            group["lr"] = rate * rate_share
        self._engine.backward(loss)
        self._engine.step()

    def state_dict(self) -> dict[str, Any]:
        """This rank's share. Its copy of the weights is left out, as the module's are float32 too."""
        return {"share": self._base.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._base.load_state_dict(state["share"])


def _release(engine: Any, parameters: Sequence[Tensor], strides: Sequence[tuple[int, ...]]) -> None:
    """Lays the weights out as a run that resumes later will find them, since that decides the last bits."""
    engine.destroy()
    for parameter, stride in zip(parameters, strides, strict=True):
        parameter.data = parameter.new_empty_strided(parameter.shape, stride).copy_(parameter.data)
