"""Which of each picture's tokens this process computes. The network knows no more of sharding than this."""

from torch import Tensor

TOKEN_AXIS = 3  # of (B, V, F, S, ...)


class Split:
    """All of them. Sequence parallelism overrides both methods."""

    def own(self, tokens: Tensor, axis: int = TOKEN_AXIS) -> Tensor:
        return tokens

    def whole(self, tokens: Tensor) -> Tensor:
        """Every process's tokens, in order."""
        return tokens
