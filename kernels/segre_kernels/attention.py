"""Attention without padding: over packed batches for training, and over caches for search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from segre_kernels.backend import has_operators, offsets, upload, why_not_fused

_CACHED_SCORES = 1 << 20
_MASKED = -30_000.0
_FLASH_HEAD_WIDTHS = range(8, 129, 8)  # those with a backward pass on every card


class Lengths(list[int]):
    """Of consecutive runs. All that use them share one copy of their offsets on the device."""

    _bounds: tuple[Tensor, int] | None = None

    def bounds(self, device: torch.device) -> tuple[Tensor, int]:
        """The offsets, and a length that no run exceeds."""
        if self._bounds is None:
            self._bounds = offsets(self, device), max(self)
        return self._bounds

    def widen(self, count: int, longest: int, device: torch.device) -> None:
        """Adds empty runs to the bounds, so that a graph can replay them with other values."""
        self._bounds = offsets(self + [0] * (count - len(self)), device), longest


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of queries, each of which sees only its own run of keys."""

    queries: Sequence[int]
    keys: Sequence[int]
    causal: bool = False

    def __post_init__(self) -> None:
        # Otherwise SDPA would align the mask with the first key, and FlashAttention with the last.
        if self.causal and list(self.queries) != list(self.keys):
            raise ValueError("Causal segments need as many queries as keys.")

    @cached_property
    def _runs(self) -> list[Lengths]:
        return [x if isinstance(x, Lengths) else Lengths(x) for x in (self.queries, self.keys)]

    def bounds(self, device: torch.device) -> tuple[Tensor, Tensor, int, int]:
        """The offsets of queries and keys, and the longest run of each."""
        (queries_S, most_queries), (keys_S, most_keys) = (runs.bounds(device) for runs in self._runs)
        return queries_S, keys_S, most_queries, most_keys


def _sdpa(q_BHNE: Tensor, *arguments: Any, **options: Any) -> Tensor:
    """Without cuDNN, which torch prefers on sm_90 and which plans anew for each shape."""
    if not (q_BHNE.is_cuda and torch.backends.cuda.cudnn_sdp_enabled()):
        return F.scaled_dot_product_attention(q_BHNE, *arguments, **options)
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        return F.scaled_dot_product_attention(q_BHNE, *arguments, **options)
    finally:
        torch.backends.cuda.enable_cudnn_sdp(True)


def by_distance(bias_HR: Tensor, distance: Tensor) -> Tensor:
    """H x ...: for keys that lie so far after their query. The table's middle is distance 0, and its ends go on."""
    reach = bias_HR.shape[1] // 2
    return bias_HR[:, distance.clamp(-reach, reach) + reach]


def _square(bias_HR: Tensor, length: int, causal: bool) -> Tensor:
    place_L = torch.arange(length, device=bias_HR.device)
    bias_HLL = by_distance(bias_HR, distance_LL := place_L - place_L[:, None])
    return (bias_HLL.masked_fill(distance_LL > 0, -torch.inf) if causal else bias_HLL)[None]


def _attend(q_BHNE: Tensor, k_BHME: Tensor, v_BHME: Tensor, mask_BHNM: Tensor | None = None) -> Tensor:
    """SDPA without dropout or a causal mask. The mask says which keys are seen, or is added to the scores.

    A CPU's fused kernel is no faster in bf16 than in fp32, while its matmuls are. So where no gradient is
    wanted they are spelt out, for as many heads at a time as keep the scores in the cache.
    """
    if q_BHNE.device.type != "cpu" or q_BHNE.dtype != torch.bfloat16 or torch.is_grad_enabled():
        return _sdpa(q_BHNE, k_BHME, v_BHME, mask_BHNM)
    queries, width = q_BHNE.shape[2:]
    heads, outputs = max(1, _CACHED_SCORES // (queries * k_BHME.shape[2])), []
    for some in (slice(first, first + heads) for first in range(0, q_BHNE.shape[1], heads)):
        scores_BHNM = (q_BHNE[:, some] * width**-0.5) @ k_BHME[:, some].mT
        if mask_BHNM is not None and mask_BHNM.dtype == torch.bool:
            scores_BHNM.masked_fill_(~mask_BHNM, -torch.inf)
        elif mask_BHNM is not None:
            scores_BHNM += mask_BHNM[:, some]
        outputs.append(scores_BHNM.softmax(3) @ v_BHME[:, some])
    return torch.cat(outputs, 1)


def _joined(outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([output_1HNE.squeeze(0).transpose(0, 1) for output_1HNE in outputs])


def _runs(x_NHE: Tensor, lengths: Sequence[int]) -> list[Tensor]:
    # The gradient of `split` is one concatenation. Each slice's would be a zeroed copy of the whole batch.
    return [run.transpose(0, 1)[None] for run in x_NHE.split(list(lengths))]


def packed_attention_reference(
    q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, segments: Segments, dropout: float = 0.0
) -> Tensor:
    triples = zip(_runs(q_NHE, segments.queries), _runs(k_MHE, segments.keys), _runs(v_MHE, segments.keys), strict=True)
    general = partial(_sdpa, dropout_p=dropout, is_causal=segments.causal)
    return _joined([general(*qkv) if dropout or segments.causal else _attend(*qkv) for qkv in triples])


class BiasedAttention:
    """Self-attention within packed texts, with a bias by distance. One serves all layers of a pass.

    FlashAttention takes no bias. So a GPU pads the texts for one call of SDPA's memory-efficient kernel. The padding is
    masked through eight more dimensions of each head, so that all texts share one square of biases.
    """

    def __init__(self, bias_HR: Tensor, lengths: Sequence[int], causal: bool) -> None:
        self._lengths, self._real_BL = lengths, None
        if bias_HR.is_cuda and not why_not_fused(bias_HR.device, "biased attention"):
            real_BL = np.arange(-(-max(lengths) // 8) * 8) < np.array(lengths)[:, None]
            self._real_BL, self._rows_N = (upload(x, bias_HR.device) for x in (real_BL, np.flatnonzero(real_BL)))
        self._bias_1HLL = _square(bias_HR, max(lengths) if self._real_BL is None else self._real_BL.shape[1], causal)

    def __call__(self, q_NHE: Tensor, k_NHE: Tensor, v_NHE: Tensor, dropout: float) -> Tensor:
        bias_1HLL = self._bias_1HLL = self._bias_1HLL.to(q_NHE.dtype)
        if self._real_BL is None:
            runs = zip(self._lengths, *(_runs(x, self._lengths) for x in (q_NHE, k_NHE, v_NHE)), strict=True)
            attend = partial(_sdpa, dropout_p=dropout) if dropout else _attend
            return _joined([attend(q, k, v, bias_1HLL[..., :n, :n]) for n, q, k, v in runs])
        real_BL, (heads, width) = self._real_BL, q_NHE.shape[1:]

        def padded(x_NHE: Tensor, in_text: float, in_padding: float) -> Tensor:
            whole_MHE = x_NHE.new_full((real_BL.numel(), heads, width + 8), in_padding)
            whole_MHE[..., :width] = 0
            whole_MHE = whole_MHE.index_copy(0, self._rows_N, F.pad(x_NHE, (0, 8), value=in_text))
            return whole_MHE.unflatten(0, real_BL.shape).transpose(1, 2)

        inputs = padded(q_NHE, 1, 1), padded(k_NHE, 0, _MASKED), padded(v_NHE, 0, 0)
        out_BHLE = _sdpa(*inputs, bias_1HLL, dropout_p=dropout, scale=width**-0.5)
        return out_BHLE.transpose(1, 2)[..., :width].flatten(0, 1).index_select(0, self._rows_N)


def torch_flash_attention(q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, segments: Segments, dropout: float) -> Tensor:
    """The operator behind `varlen_attn` and behind SDPA on nested tensors. `varlen_attn` itself has no dropout."""
    bounds = segments.bounds(q_NHE.device)
    return torch.ops.aten._flash_attention_forward(q_NHE, k_MHE, v_MHE, *bounds, dropout, segments.causal, False)[0]


class Implementation(NamedTuple):
    name: str
    attend: Callable[[Tensor, Tensor, Tensor, Segments, float], Tensor]

    @property
    def is_fused(self) -> bool:
        """Then it reads the lengths from the device."""
        return self.attend is not packed_attention_reference


@cache
def _flash() -> Implementation:
    note = ""
    if find_spec("flash_attn"):
        try:
            from flash_attn import flash_attn_varlen_func
        except (ImportError, OSError) as error:  # as after an upgrade of torch, which it is compiled against
            note = f" (flash-attn is installed but does not load: {error})"
        else:
            return Implementation(
                "flash-attn",
                lambda q, k, v, segments, dropout: flash_attn_varlen_func(
                    q, k, v, *segments.bounds(q.device), dropout_p=dropout, causal=segments.causal
                ),
            )
    if torch.backends.cuda.is_flash_attention_available() and has_operators("aten", "_flash_attention_forward"):
        return Implementation(f"torch's FlashAttention{note}", torch_flash_attention)
    return Implementation(f"SDPA (this torch has no FlashAttention){note}", packed_attention_reference)


def implementation(device: torch.device, dtype: torch.dtype, head_width: int) -> Implementation:
    """What `packed_attention` runs. Each one honours dropout and the causal mask."""
    if device.type != "cuda":
        return Implementation("SDPA", packed_attention_reference)
    obstacle = why_not_fused(device, "attention")
    if dtype not in (torch.bfloat16, torch.float16):
        obstacle = obstacle or "FlashAttention needs bfloat16 or float16"
    if head_width not in _FLASH_HEAD_WIDTHS:
        obstacle = obstacle or f"FlashAttention is not used for heads of width {head_width}"
    return Implementation(f"SDPA ({obstacle})", packed_attention_reference) if obstacle else _flash()


def packed_attention(q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, segments: Segments, dropout: float = 0.0) -> Tensor:
    return implementation(q_NHE.device, q_NHE.dtype, q_NHE.shape[2]).attend(q_NHE, k_MHE, v_MHE, segments, dropout)


def shared_attention(q_NHE: Tensor, queries: Sequence[int], blocks: Sequence[Tensor]) -> Tensor:
    """Each run of `queries`, such as a document's beams, attends to one block of keys and values (2HSE) in place."""
    runs = zip(q_NHE.split(list(queries)), blocks, strict=True)
    return _joined([_attend(run.transpose(0, 1)[None], block[:1], block[1:]) for run, block in runs])


def ancestry_attention(
    q_BKHE: Tensor, kv_2BHSE: Tensor, ancestors_BKS: Tensor, bias_BHS: Tensor | None = None
) -> Tensor:
    """The K beams of a group share one cache, and each attends to the slots that hold its own past."""
    mask = ancestors_BKS[:, None]
    if bias_BHS is not None:
        mask = torch.where(mask, bias_BHS[:, :, None].to(q_BKHE.dtype), -torch.inf)
    return _attend(q_BKHE.transpose(1, 2), kv_2BHSE[0], kv_2BHSE[1], mask).transpose(1, 2)


def row_attention(q_NHE: Tensor, kv_2NHTE: Tensor, bias_HR: Tensor | None = None) -> Tensor:
    """Each query has keys and values of its own, the last of which is at its own position."""
    mask, steps = None, kv_2NHTE.shape[3]
    if bias_HR is not None:
        mask = by_distance(bias_HR, torch.arange(1 - steps, 1, device=q_NHE.device))[None, :, None].to(q_NHE.dtype)
    return _attend(q_NHE[:, :, None], kv_2NHTE[0], kv_2NHTE[1], mask)[:, :, 0]
