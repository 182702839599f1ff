"""Attention without padding: over packed batches for training, and over caches for search."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Segments:
    """Consecutive runs of queries, each of which sees only its own run of keys."""

    queries: Sequence[int]
    keys: Sequence[int]
    causal: bool = False


def packed_attention(q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, segments: Segments, dropout: float = 0.0) -> Tensor:
    def runs(x: Tensor, lengths: Sequence[int]) -> list[Tensor]:
        # The gradient of `split` is one concatenation. Each slice's would be a zeroed copy of the whole batch.
        return [run.transpose(0, 1)[None] for run in x.split(list(lengths))]

    triples = zip(runs(q_NHE, segments.queries), runs(k_MHE, segments.keys), runs(v_MHE, segments.keys), strict=True)
    outputs = [F.scaled_dot_product_attention(*qkv, dropout_p=dropout, is_causal=segments.causal) for qkv in triples]
    return torch.cat([output.squeeze(0).transpose(0, 1) for output in outputs])


def span_attention(
    q_NHE: Tensor, k_HSE: Tensor, v_HSE: Tensor, queries: Sequence[int], spans: Sequence[slice]
) -> Tensor:
    """Each run of `queries` attends to its span of a cache, which is read in place: all beams share one source."""
    outputs = [
        F.scaled_dot_product_attention(run.transpose(0, 1)[None], k_HSE[None, :, span], v_HSE[None, :, span])
        for run, span in zip(q_NHE.split(list(queries)), spans, strict=True)
    ]
    return torch.cat([output.squeeze(0).transpose(0, 1) for output in outputs])


def ancestry_attention(q_BKHE: Tensor, k_BHSE: Tensor, v_BHSE: Tensor, ancestors_BKS: Tensor) -> Tensor:
    """The K beams of a group share one cache, and each attends to the slots that hold its own past."""
    out_BHKE = F.scaled_dot_product_attention(q_BKHE.transpose(1, 2), k_BHSE, v_BHSE, ancestors_BKS[:, None])
    return out_BHKE.transpose(1, 2)
