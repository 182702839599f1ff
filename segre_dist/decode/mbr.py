"""How much texts agree with others, in unigrams and bigrams of token ids. Most agreement is minimum Bayes risk."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray

from segre_dist.data.tokenizer import SpecialTokens, Tokens
from segre_kernels.backend import upload
from segre_kernels.overlap import Texts, pooled_hits

type Groups = Sequence[Sequence[Tokens]]

_BIGRAM_WEIGHT = 0.5
_MOST_PADDED = 1 << 22  # tokens in one call of the kernel
_CPU = torch.device("cpu")


def _hits(texts: Groups, others: Groups, device: torch.device) -> NDArray[np.int64]:
    """2 x B x T: the unigrams and the bigrams that each text of a group shares with that group's others."""
    groups = [*texts, *others]
    places_BT = np.full((len(groups), max(map(len, groups))), -1)
    for row, group, end in zip(places_BT, groups, accumulate(map(len, groups)), strict=True):
        row[: len(group)] = range(end - len(group), end)
    scored_BT, others_BS = upload(places_BT, device).chunk(2)
    packed = Texts.of([text for group in groups for text in group], device)
    places = scored_BT[:, : max(map(len, texts))], others_BS[:, : max(map(len, others))]
    return torch.stack([pooled_hits(packed, *places, order) for order in (1, 2)]).cpu().numpy()


def expected_overlap(texts: Groups, samples: Groups, device: torch.device) -> list[NDArray[np.float64]]:
    """For each document's texts, an estimate from its samples of their F1 with the unknown reference.

    Neither have special tokens. A bigram counts half.
    """
    groups, found = [*texts, *samples], []
    padded = len(texts) * max(map(len, groups)) * max(len(text) for group in groups for text in group)
    if padded > _MOST_PADDED and (half := len(texts) // 2):
        parts = (slice(half), slice(half, None))
        return [x for part in parts for x in expected_overlap(texts[part], samples[part], device)]
    for own, drawn, unigrams_T, bigrams_T in zip(texts, samples, *_hits(texts, samples, device), strict=True):
        shared_T = (unigrams_T + _BIGRAM_WEIGHT * bigrams_T)[: len(own)] / len(drawn)
        found.append(2 * shared_T / joint_lengths(own, drawn))
    return found


def joint_lengths(texts: Sequence[Tokens], samples: Sequence[Tokens]) -> NDArray[np.float64]:
    """Each text's length plus the mean of the samples', which is F1's denominator."""
    return np.maximum(np.array([len(text) for text in texts]) + np.mean([len(text) for text in samples]), 1)


def agreement(texts: Sequence[Tokens], special: SpecialTokens) -> NDArray[np.float64]:
    """From 0 to 1: each one's mean F1 with the others, for where there are too few to pool."""
    words = [special.words(text) for text in texts]
    lengths_2T = np.array([[max(len(text) - less, 0) for text in words] for less in (0, 1)])
    hits_2TT = _hits([words] * len(words), [[text] for text in words], _CPU)
    f1_TT = (2 * hits_2TT / np.maximum(lengths_2T[:, :, None] + lengths_2T[:, None], 1)).mean(0)
    np.fill_diagonal(f1_TT, 0)
    return (f1_TT.sum(1) / max(len(texts) - 1, 1)).round(9)  # so that equal texts tie


def most_agreed(texts: Sequence[Tokens], special: SpecialTokens) -> int:
    """Of equal ones, the first wins."""
    return int(agreement(texts, special).argmax())
