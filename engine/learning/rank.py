"""One process's place in data-parallel training."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import distributed

Value = TypeVar("Value")

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Rank:
    """With `count` above 1, torch's default process group must be set up."""

    index: int = 0
    count: int = 1
    device: torch.device = _CPU

    def average_gradients(self, parameters: Iterable[torch.Tensor]) -> None:
        """One flat all-reduce. A missing gradient counts as zeros, since another rank may have it."""
        if self.count == 1:
            return
        gradients = []
        for parameter in parameters:
            if parameter.requires_grad:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                gradients.append(parameter.grad)
        flat = torch.cat([gradient.reshape(-1) for gradient in gradients])
        distributed.all_reduce(flat)
        flat /= self.count
        for gradient, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            gradient.copy_(mean.view_as(gradient))

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        total = values.clone()
        if self.count > 1:
            distributed.all_reduce(total)
        return total / self.count

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, in order of rank."""
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    @property
    def has_bfloat16(self) -> bool:
        return _has_bfloat16(self.device.type)

    def autocast(self) -> torch.autocast:
        """bfloat16 where the hardware has it; emulated, it is slower than float32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.has_bfloat16)


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device_type == "cpu" and (
        torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    )
