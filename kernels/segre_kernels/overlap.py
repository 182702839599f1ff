"""Exact token overlap between packed texts, computed on their device."""

from typing import NamedTuple

import torch
from torch import Tensor


class Overlap(NamedTuple):
    """Integer counts for each text."""

    length_T: Tensor  # its tokens
    distinct_T: Tensor  # its distinct tokens
    hits_T: Tensor  # its tokens that the reference has, each counted at most as often as it stands there
    new_T: Tensor  # its distinct tokens that the reference has and the draft lacks


def token_overlap(tokens_N: Tensor, text_N: Tensor, reference_T: Tensor, draft_T: Tensor, counted_V: Tensor) -> Overlap:
    """`text_N` is the text of each token. `reference_T` and `draft_T` are the texts that each text is compared with,
    where -1 is the empty text. Only tokens marked in `counted_V` count."""
    count_TV = torch.zeros(len(reference_T) + 1, len(counted_V), dtype=torch.int32, device=tokens_N.device)
    count_TV.index_put_((text_N, tokens_N), counted_V[tokens_N].int(), accumulate=True)
    own_TV, reference_TV, draft_TV = count_TV[:-1], count_TV[reference_T], count_TV[draft_T]
    shared_TV = torch.minimum(own_TV, reference_TV)
    return Overlap(own_TV.sum(1), (own_TV > 0).sum(1), shared_TV.sum(1), ((shared_TV > 0) & (draft_TV == 0)).sum(1))
