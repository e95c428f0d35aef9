"""One world model over several processes: its weights by DeepSpeed's ZeRO-3, and its tokens by position."""

import warnings

import torch
from torch import Tensor, distributed, nn

from hardmile.engine.learning import Rank
from hardmile.engine.learning.zero import deepspeed_on
from hardmile.engine.storage import HardmileError

from .network import Block, WorldTransformer
from .splitting import TOKEN_AXIS, Split


class SequenceSplit(Split):
    """Each rank has a run of every picture's tokens. Runs differ in length by at most one."""

    def __init__(self, rank: Rank) -> None:
        self._rank, self._lengths = rank, list[int]()

    def own(self, tokens: Tensor, axis: int = TOKEN_AXIS) -> Tensor:
        runs = tokens.tensor_split(self._rank.count, dim=axis)
        self._lengths = [run.shape[axis] for run in runs]
        if not all(self._lengths):
            raise HardmileError(f"a picture has {tokens.shape[axis]} tokens, too few for {len(runs)} ranks")
        return runs[self._rank.index].contiguous()

    def whole(self, tokens: Tensor) -> Tensor:
        # A collective needs equal shapes, so a shorter run is padded.
        shape = list(tokens.shape)
        shape[TOKEN_AXIS] = self._lengths[0]
        padded = tokens.new_zeros(shape)
        padded.narrow(TOKEN_AXIS, 0, tokens.shape[TOKEN_AXIS]).copy_(tokens)
        runs = [torch.empty_like(padded) for _ in self._lengths]
        distributed.all_gather(runs, padded)
        parts = [run.narrow(TOKEN_AXIS, 0, length) for run, length in zip(runs, self._lengths, strict=True)]
        return torch.cat(parts, dim=TOKEN_AXIS)


def shard(network: WorldTransformer, rank: Rank) -> None:
    """In place, for sampling. Every rank of torch's default process group must then make the same calls."""
    if rank.count == 1:
        return
    deepspeed = deepspeed_on(rank.device)
    warnings.filterwarnings("ignore", ".*all_gather_into_tensor", FutureWarning)  # of its own call
    # Autocast would keep a whole copy of each weight that wants a gradient.
    network.requires_grad_(False)
    deepspeed.utils.set_z3_leaf_modules(network, [Block])  # one gather a block, rather than one a layer
    block_size = sum(each.numel() for each in network.blocks[0].parameters())
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "bf16": {"enabled": network.proj_out.weight.dtype == torch.bfloat16},
        "zero_optimization": {
            "stage": 3,
            "stage3_param_persistence_threshold": 0,
            "stage3_max_reuse_distance": 0,
            "stage3_prefetch_bucket_size": block_size,
            "stage3_max_live_parameters": 2 * block_size,
        },
    }
    buffers = dict(network.named_buffers())
    # The engine hooks the network itself. Its own forward would turn autocast off.
    deepspeed.initialize(model=network, config=config)
    for name, buffer in buffers.items():  # RoPE's angles, which it rounds to the weights' type
        owner, _, own_name = name.rpartition(".")
        setattr(network.get_submodule(owner), own_name, buffer)
    network.split = SequenceSplit(rank)


def held_values(network: nn.Module) -> int:
    """How many of its weights are in this process now."""
    return sum(each.numel() + getattr(each, "ds_tensor", each[:0]).numel() for each in network.parameters())
