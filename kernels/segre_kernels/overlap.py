"""Exact edit distances and n-gram overlap between packed texts, computed on their device.

Texts are named by their index, and -1 is the empty text.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from segre_kernels.backend import offsets, upload, uses_triton


class Texts(NamedTuple):
    tokens_N: Tensor  # none is negative
    offsets_T: Tensor  # one more than there are texts
    longest: int

    @classmethod
    def of(cls, texts: Sequence[NDArray[Any]], device: torch.device) -> Self:
        lengths = [len(text) for text in texts]
        return cls(upload(np.concatenate(texts, dtype=np.int32), device), offsets(lengths, device), max(lengths))

    def lengths(self) -> Tensor:
        """Of each text, and then of the empty one."""
        return F.pad(self.offsets_T.diff(), (0, 1)).long()

    def padded(self, width: int) -> Tensor:
        """A row for each text and then the empty one, filled up with -1."""
        column_L = torch.arange(width, device=self.tokens_N.device)
        index_TL = torch.where(column_L < self.lengths()[:, None], self.offsets_T[:, None] + column_L, -1)
        return F.pad(self.tokens_N, (0, 1), value=-1)[index_TL]


class Overlap(NamedTuple):
    """Integer counts for each text."""

    length_T: Tensor  # its n-grams
    distinct_T: Tensor  # its distinct n-grams
    hits_T: Tensor  # its n-grams that the reference has, each counted at most as often as it stands there
    new_T: Tensor  # its distinct n-grams that the reference has and the draft lacks


def overlap(texts: Texts, reference_T: Tensor, draft_T: Tensor, order: int = 1) -> Overlap:
    """Compares the n-grams of `order` tokens in each text with those of two others."""
    if uses_triton(texts.tokens_N.device, "overlap"):
        from segre_kernels import overlap_triton

        return Overlap(*overlap_triton.overlap(*texts[:2], reference_T, draft_T, order))
    return overlap_reference(texts, reference_T, draft_T, order)


def overlap_reference(texts: Texts, reference_T: Tensor, draft_T: Tensor, order: int = 1) -> Overlap:
    grams_TLG = texts.padded(texts.longest + order).unfold(1, order, 1)
    own_TLG = grams_TLG[:-1]
    real_TL = own_TLG[:, :, -1] >= 0

    def equal(other_TLG: Tensor) -> Tensor:
        return (own_TLG[:, :, None] == other_TLG[:, None]).all(3)

    earlier_TL = equal(own_TLG).tril(-1).sum(2, dtype=torch.int32)
    hit_TL = real_TL & (earlier_TL < equal(grams_TLG[reference_T]).sum(2, dtype=torch.int32))
    first_TL = real_TL & (earlier_TL == 0)
    new_TL = hit_TL & first_TL & ~equal(grams_TLG[draft_T]).any(2)
    return Overlap(*(x.sum(1) for x in (real_TL, first_TL, hit_TL, new_TL)))


def pooled_hits(texts: Texts, scored_BT: Tensor, others_BS: Tensor, order: int) -> Tensor:
    """B x T: the sum of `Overlap.hits_T` over S references, for unigrams or bigrams, in time that grows with T + S.

    A text's k-th copy of an n-gram is a key of its own, and so it hits each reference that has k copies or more.
    """
    grams_TLG = texts.padded(texts.longest + order).long().unfold(1, order, 1)
    grams_TL = grams_TLG[..., 0] if order == 1 else grams_TLG[..., 0] << 24 | grams_TLG[..., 1]
    grams_TL, width = grams_TL.sort(1).values.contiguous(), grams_TL.shape[1]  # one with padding is negative
    keys_TL = grams_TL * width + torch.arange(width, device=grams_TL.device) - torch.searchsorted(grams_TL, grams_TL)
    pooled_BM, keys_BN = keys_TL[others_BS].flatten(1).sort(1).values, keys_TL[scored_BT].flatten(1)
    hits_BN = torch.searchsorted(pooled_BM, keys_BN, right=True) - torch.searchsorted(pooled_BM, keys_BN)
    return (hits_BN * (keys_BN >= 0)).unflatten(1, (-1, width)).sum(2)


def edit_distance(texts: Texts, others_KT: Tensor) -> Tensor:
    """The Levenshtein distance in tokens from each text to K others."""
    if uses_triton(texts.tokens_N.device, "overlap"):
        from segre_kernels import overlap_triton

        return overlap_triton.edit_distance(*texts, others_KT)
    return edit_distance_reference(texts, others_KT)


def edit_distance_reference(texts: Texts, others_KT: Tensor) -> Tensor:
    """Fills the usual table row by row. With each cell less its column, an insertion is free: a running minimum."""
    tokens_TL, length_T = texts.padded(texts.longest), texts.lengths()
    other_KTL, end_KT = tokens_TL[others_KT], length_T[others_KT]
    row_KTL = other_KTL.new_zeros(*others_KT.shape, texts.longest + 1)
    for index in range(texts.longest):
        replaced_KTL = row_KTL[..., :-1] - (other_KTL == tokens_TL[:-1, index, None]).int()
        best_KTL = F.pad(torch.minimum(replaced_KTL, row_KTL[..., 1:] + 1), (1, 0), value=index + 1)
        row_KTL = torch.where(index < length_T[:-1, None], best_KTL.cummin(2).values, row_KTL)
    return row_KTL.gather(2, end_KT[..., None])[..., 0] + end_KT
