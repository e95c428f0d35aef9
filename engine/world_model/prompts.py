"""Text as the vectors that the network attends to."""

import hashlib
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hardmile.engine.storage import HardmileError, is_uri, raise_if_fault

from .conventions import HASHED
from .pretrained import located, refuse_keys

UMT5_FILES = ("tokenizer/*", "text_encoder/*.json", "text_encoder/*.safetensors")

_HASHED_WORDS = 8
_UMT5_TOKENS = 512


class Prompts:
    """`source` is a Wan repository or folder, for its umT5; or `hashed`, a fixed code for each word."""

    def __init__(self, source: str, width: int) -> None:
        self.source, self._width = source, width
        self._known: dict[str, Tensor] = {}

    def __call__(self, *prompts: str) -> Tensor:
        """(N, L, width), padded with zeros. Each call with a new prompt loads umT5."""
        if new := sorted(set(prompts) - self._known.keys()):
            vectors = map(self._hashed, new) if self.source == HASHED else self._umt5(new)
            self._known.update(zip(new, vectors, strict=True))
        return torch.stack([self._known[prompt] for prompt in prompts])

    def _hashed(self, prompt: str) -> Tensor:
        vectors = torch.zeros(_HASHED_WORDS, self._width)
        for place, word in enumerate(re.findall(r"\w+", prompt.casefold())[:_HASHED_WORDS]):
            code = np.frombuffer(hashlib.shake_128(word.encode()).digest(self._width), np.uint8)
            vectors[place] = torch.from_numpy(np.where(code < 128, -1.0, 1.0))
        return vectors

    @torch.no_grad()
    def _umt5(self, prompts: list[str]) -> Any:
        from transformers import AutoTokenizer, UMT5EncoderModel

        source = located(self.source, UMT5_FILES) if is_uri(self.source) else self.source
        try:
            tokenizer: Any = AutoTokenizer.from_pretrained(source, subfolder="tokenizer")
            loaded: Any = UMT5EncoderModel.from_pretrained(
                source, subfolder="text_encoder", dtype="auto", output_loading_info=True
            )
        except (OSError, ValueError) as error:
            raise_if_fault(error)
            raise HardmileError(
                f"Wan's text encoder cannot be loaded from {self.source} ({error})"
            ) from error
        encoder, report = loaded
        refuse_keys(f"{self.source}/text_encoder", {"missing": report["missing_keys"]})
        tokens = tokenizer(
            prompts, padding=True, max_length=_UMT5_TOKENS, truncation=True, return_tensors="pt"
        )
        vectors = encoder(tokens.input_ids, tokens.attention_mask).last_hidden_state
        vectors = vectors.float() * tokens.attention_mask[..., None]
        return torch.nn.functional.pad(vectors, (0, 0, 0, _UMT5_TOKENS - vectors.shape[1]))
