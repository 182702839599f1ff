"""How much each of several texts agrees with the rest. The one that agrees most has the minimum Bayes risk."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from segre_dist.data.tokenizer import SpecialTokens, Tokens


def _f1(grams: Sequence[NDArray[np.int64]]) -> NDArray[np.float64]:
    """For each pair. A text's k-th copy of an n-gram is a feature of its own, so a matmul clips the counts."""
    lengths_T = np.array([len(text) for text in grams])
    ordered = [np.sort(text) for text in grams]
    copy_N = np.concatenate([np.arange(len(text)) - np.searchsorted(text, text) for text in ordered])
    gram_N = np.unique(np.concatenate(ordered), return_inverse=True)[1]
    features, feature_N = np.unique(gram_N * lengths_T.max() + copy_N, return_inverse=True)
    has_TF = np.zeros((len(grams), len(features)))
    has_TF[np.arange(len(grams)).repeat(lengths_T), feature_N] = 1
    return 2 * (has_TF @ has_TF.T) / np.maximum(lengths_T[:, None] + lengths_T, 1)


def agreement(texts: Sequence[Tokens], special: SpecialTokens) -> NDArray[np.float64]:
    """From 0 to 1: each one's mean F1 with the others, in unigrams and bigrams of token ids."""
    words = [special.words(text).astype(np.int64) for text in texts]
    f1_TT = (_f1(words) + _f1([text[:-1] << 32 | text[1:] for text in words])) / 2
    np.fill_diagonal(f1_TT, 0)
    return (f1_TT.sum(1) / max(len(texts) - 1, 1)).round(9)  # so that equal texts tie


def most_agreed(texts: Sequence[Tokens], special: SpecialTokens) -> int:
    """Of equal ones, the first wins."""
    return int(agreement(texts, special).argmax())
