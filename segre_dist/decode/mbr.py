"""Selection by minimum Bayes risk: of several texts, the one that agrees most with the rest."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise

from segre_dist.data.tokenizer import SpecialTokens, Tokens


def most_agreed(texts: Sequence[Tokens], special: SpecialTokens) -> int:
    """Agreement is the F1 of unigrams plus that of bigrams, over token ids. Of equal ones, the first wins."""
    words = [[token for token in text.tolist() if token not in (special.bos, special.eos)] for text in texts]
    agreement = [0.0] * len(texts)
    for grams in ([Counter(text) for text in words], [Counter(pairwise(text)) for text in words]):
        for (i, one), (j, other) in combinations(enumerate(grams), 2):
            f1 = 2 * (one & other).total() / max(one.total() + other.total(), 1)
            agreement[i] += f1
            agreement[j] += f1
    return max(range(len(texts)), key=lambda index: round(agreement[index], 9))
