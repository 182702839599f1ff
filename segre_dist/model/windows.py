"""Long texts as overlapping windows, each encoded alone (SLED: Ivgi, Shaham and Berant, 2023)."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from segre_kernels.attention import Lengths
from segre_kernels.backend import upload


def spans(length: int, window: int) -> list[tuple[int, int, int]]:
    """Each window's start, and from where to where its states are kept: its middle half, and the text's two ends."""
    margin = window // 4
    starts = [*range(0, length - window, window - 2 * margin), max(length - window, 0)]
    ends = [start + window - margin for start in starts[:-1]] + [length]
    return list(zip(starts, [0, *ends[:-1]], ends, strict=True))


class Windows(NamedTuple):
    """Of packed texts with N tokens. The windows have W, end to end."""

    token_W: Tensor
    positions_W: Tensor
    lengths: Lengths
    kept_N: Tensor

    @classmethod
    def of(cls, lengths: Sequence[int], window: int, device: torch.device) -> Self:
        tokens, positions, kept, text_at, window_at = [], [], [], 0, 0
        for length in lengths:
            own = np.arange(min(length, window))
            for start, first, end in spans(length, window):
                tokens.append(text_at + start + own)
                positions.append(own)
                kept.append(window_at + own[first - start : end - start])
                window_at += len(own)
            text_at += length
        token_W, positions_W, kept_N = (upload(np.concatenate(x), device) for x in (tokens, positions, kept))
        return cls(token_W, positions_W, Lengths(map(len, tokens)), kept_N)
