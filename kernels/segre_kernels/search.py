"""Attention for a decoding step whose shapes never change. Lengths are read from the device, so a graph can replay it.

Neither function copies a key or a value.
"""

import torch
from torch import Tensor

from segre_kernels.attention import Segments, packed_attention_reference, row_attention
from segre_kernels.backend import uses_triton


def beam_attention(
    q_NHE: Tensor,
    k_NHE: Tensor,
    v_NHE: Tensor,
    cache_2TNHE: Tensor,
    ancestors_NT: Tensor,
    position_1: Tensor,
    bias_HR: Tensor | None = None,
) -> Tensor:
    """Stores each beam's new key and value at `position_1`, and attends to them and to the beam's past.

    What beam n had at an earlier step t lies in the row `ancestors_NT[n, t]` of that step. `bias_HR` is by distance.
    """
    if uses_triton(q_NHE.device, "search"):
        from segre_kernels import search_triton

        return search_triton.beam_attention(q_NHE, k_NHE, v_NHE, cache_2TNHE, ancestors_NT, position_1, bias_HR)
    return beam_attention_reference(q_NHE, k_NHE, v_NHE, cache_2TNHE, ancestors_NT, position_1, bias_HR)


def beam_attention_reference(
    q_NHE: Tensor,
    k_NHE: Tensor,
    v_NHE: Tensor,
    cache_2TNHE: Tensor,
    ancestors_NT: Tensor,
    position_1: Tensor,
    bias_HR: Tensor | None = None,
) -> Tensor:
    now = int(position_1)
    new_2NHE = cache_2TNHE[:, now] = torch.stack([k_NHE, v_NHE])
    past_2NTHE = cache_2TNHE[:, torch.arange(now, device=q_NHE.device), ancestors_NT[:, :now]]
    return row_attention(q_NHE, torch.cat([past_2NTHE, new_2NHE[:, :, None]], 2).transpose(2, 3), bias_HR)


def span_attention(q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, spans_B4: Tensor, most_queries: int) -> Tensor:
    """Each row of `spans_B4` is the first of a run of queries, their number, and the same for the keys that they see.

    The runs of queries are consecutive and cover them all. A run with no keys gets zeros.
    """
    if uses_triton(q_NHE.device, "search"):
        from segre_kernels import search_triton

        return search_triton.span_attention(q_NHE, k_MHE, v_MHE, spans_B4, most_queries)
    return span_attention_reference(q_NHE, k_MHE, v_MHE, spans_B4, most_queries)


def span_attention_reference(
    q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, spans_B4: Tensor, most_queries: int
) -> Tensor:
    out_NHE = torch.zeros_like(q_NHE)
    for query, queries, key, keys in spans_B4.tolist():
        if keys:
            own, seen = slice(query, query + queries), slice(key, key + keys)
            out_NHE[own] = packed_attention_reference(q_NHE[own], k_MHE[seen], v_MHE[seen], Segments([queries], [keys]))
    return out_NHE
