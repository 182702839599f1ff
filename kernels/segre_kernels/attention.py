"""Attention without padding: over packed batches for training, and over caches for search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_kernels.backend import has_operators, offsets, why_not_fused

_CACHED_SCORES = 1 << 20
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


def _attend(q_BHNE: Tensor, k_BHME: Tensor, v_BHME: Tensor, seen_B1NM: Tensor | None = None) -> Tensor:
    """SDPA without dropout or a causal mask.

    A CPU's fused kernel is no faster in bf16 than in fp32, while its matmuls are. So where no gradient is
    wanted they are spelt out, for as many heads at a time as keep the scores in the cache.
    """
    if q_BHNE.device.type != "cpu" or q_BHNE.dtype != torch.bfloat16 or torch.is_grad_enabled():
        return _sdpa(q_BHNE, k_BHME, v_BHME, seen_B1NM)
    queries, width = q_BHNE.shape[2:]
    heads, outputs = max(1, _CACHED_SCORES // (queries * k_BHME.shape[2])), []
    for q, k, v in zip(*(x.split(heads, 1) for x in (q_BHNE * width**-0.5, k_BHME, v_BHME)), strict=True):
        scores_BHNM = q @ k.mT
        if seen_B1NM is not None:
            scores_BHNM.masked_fill_(~seen_B1NM, -torch.inf)
        outputs.append(scores_BHNM.softmax(3) @ v)
    return torch.cat(outputs, 1)


def _joined(outputs: Sequence[Tensor]) -> Tensor:
    return torch.cat([output_1HNE.squeeze(0).transpose(0, 1) for output_1HNE in outputs])


def packed_attention_reference(
    q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, segments: Segments, dropout: float = 0.0
) -> Tensor:
    def runs(x: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        # The gradient of `split` is one concatenation. Each slice's would be a zeroed copy of the whole batch.
        return [run.transpose(0, 1)[None] for run in x.split(list(lengths))]

    triples = zip(runs(q_NHE, segments.queries), runs(k_MHE, segments.keys), runs(v_MHE, segments.keys), strict=True)
    general = partial(_sdpa, dropout_p=dropout, is_causal=segments.causal)
    return _joined([general(*qkv) if dropout or segments.causal else _attend(*qkv) for qkv in triples])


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


def ancestry_attention(q_BKHE: Tensor, kv_2BHSE: Tensor, ancestors_BKS: Tensor) -> Tensor:
    """The K beams of a group share one cache, and each attends to the slots that hold its own past."""
    return _attend(q_BKHE.transpose(1, 2), kv_2BHSE[0], kv_2BHSE[1], ancestors_BKS[:, None]).transpose(1, 2)


def row_attention(q_NHE: Tensor, kv_2NHTE: Tensor) -> Tensor:
    """Each query has keys and values of its own."""
    return _attend(q_NHE[:, :, None], kv_2NHTE[0], kv_2NHTE[1])[:, :, 0]
