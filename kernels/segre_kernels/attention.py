"""Attention without padding: over packed batches for training, and over caches for search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

_CACHED_SCORES = 1 << 20


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of queries, each of which sees only its own run of keys."""

    queries: Sequence[int]
    keys: Sequence[int]
    causal: bool = False


def _attend(q_BHNE: Tensor, k_BHME: Tensor, v_BHME: Tensor, seen_B1NM: Tensor | None = None) -> Tensor:
    """SDPA without dropout or a causal mask.

    A CPU's fused kernel is no faster in bf16 than in fp32, while its matrix products are. So where no gradient is
    wanted they are spelt out, for as many heads at a time as keep the scores in the cache.
    """
    if q_BHNE.device.type != "cpu" or q_BHNE.dtype != torch.bfloat16 or torch.is_grad_enabled():
        return F.scaled_dot_product_attention(q_BHNE, k_BHME, v_BHME, seen_B1NM)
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


def packed_attention(q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, segments: Segments, dropout: float = 0.0) -> Tensor:
    def runs(x: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        # The gradient of `split` is one concatenation. Each slice's would be a zeroed copy of the whole batch.
        return [run.transpose(0, 1)[None] for run in x.split(list(lengths))]

    triples = zip(runs(q_NHE, segments.queries), runs(k_MHE, segments.keys), runs(v_MHE, segments.keys), strict=True)
    general = partial(F.scaled_dot_product_attention, dropout_p=dropout, is_causal=segments.causal)
    return _joined([general(*qkv) if dropout or segments.causal else _attend(*qkv) for qkv in triples])


def shared_attention(q_NHE: Tensor, queries: Sequence[int], blocks: Sequence[Tensor]) -> Tensor:
    """Each run of `queries`, such as a document's beams, attends to one block of keys and values (2HSE) in place."""
    runs = zip(q_NHE.split(list(queries)), blocks, strict=True)
    return _joined([_attend(run.transpose(0, 1)[None], block[:1], block[1:]) for run, block in runs])


def ancestry_attention(q_BKHE: Tensor, kv_2BHSE: Tensor, ancestors_BKS: Tensor) -> Tensor:
    """The K beams of a group share one cache, and each attends to the slots that hold its own past."""
    return _attend(q_BKHE.transpose(1, 2), kv_2BHSE[0], kv_2BHSE[1], ancestors_BKS[:, None]).transpose(1, 2)
