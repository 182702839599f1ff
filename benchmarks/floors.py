"""The machine's rates, and the least time that a search can take at them."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

import torch
import torch.nn.functional as F

from benchmarks.gpu_check.plan import seconds
from benchmarks.isolation import isolated
from segre_dist import console
from segre_dist.model.precision import default_device, resolve_dtype
from segre_dist.model.spec import Architecture
from segre_kernels.packed_weights import packed, quantized

_ROWS, _SIDE, _STREAMED, _REPEATS = 1024, 4096, 1 << 28, 5


class Rates(NamedTuple):
    operations: float  # each second, by the fastest library on large matrices
    bytes: float  # read from memory each second

    def __str__(self) -> str:
        return f"{self.operations / 1e9:,.0f} billion operations and {self.bytes / 1e9:.0f} GB a second"


def measure_rates(precision: str) -> Rates:
    device = default_device()
    dtype = resolve_dtype(precision, device)
    is_int8 = dtype == torch.int8
    x, weight = (
        torch.randn(rows, _SIDE, device=device).half().to(torch.float32 if is_int8 else dtype)
        for rows in (_ROWS, _SIDE)
    )
    ways = [(quantized if is_int8 else packed)(weight, weight[0])]
    ways += [lambda x: F.linear(x, weight), packed(weight, weight[0], many_rows=True)]
    fastest = min(seconds(lambda _, way=way: way(x), _REPEATS) for way in ways)  # type: ignore[misc]
    streamed = torch.ones(_STREAMED, device=device)
    return Rates(2 * _ROWS * _SIDE**2 / fastest, streamed.nbytes / seconds(lambda _: streamed.sum(), _REPEATS))


def search_floor(
    config: Architecture, sources: Sequence[int], rows: Sequence[int], beams: int, sizes: tuple[int, int], rates: Rates
) -> float:
    """Seconds for the encoder's operations, and for each step's operations or bytes, whichever take longer.

    `rows` are the beams in each step, and `sizes` the bytes of a weight and of a key. Self-attention in the decoder and
    all work that is no matmul count nothing.
    """
    width, layers = config.d_model, config.decoder_layers
    encoder = config.encoder_layers * (8 * width**2 + 4 * width * config.encoder_ffn_dim)
    encoding = sum(n * (encoder + config.encoder_layers * 4 * width * n + layers * 4 * width**2) for n in sources)
    weights = layers * (6 * width**2 + 2 * width * config.decoder_ffn_dim) + width * config.vocab_size
    keys = 2 * layers * width * fmean(sources)
    steps = (
        max(
            2 * count * (weights + keys) / rates.operations,
            (sizes[0] * weights + sizes[1] * keys * count / beams) / rates.bytes,
        )
        for count in rows
    )
    return encoding / rates.operations + sum(steps)


@cache
def rates(dtype: str) -> Rates:
    console.show(f"{dtype}: {(found := isolated(measure_rates, dtype))}")
    return found
