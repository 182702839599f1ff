"""chrF (Popović, 2015) over a corpus, equal to sacreBLEU's default: up to 6 characters, no spaces, beta 2."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from segre_dist.metrics.bootstrap import Array

SIGNATURE = "chrf|characters:6|beta:2|case:kept|references:best|average:corpus"


def _ngrams(text: str) -> list[Counter[str]]:
    text = "".join(text.split())
    return [Counter(text[at : at + size] for at in range(len(text) - size + 1)) for size in range(1, 7)]


def counts(prediction: str, references: Sequence[str]) -> Array:
    """For each size: the n-grams that are predicted, wanted and both. Of the reference that scores best."""
    own = _ngrams(prediction)
    pairs = (zip(own, _ngrams(reference), strict=True) for reference in references)
    found = ([[a.total() * bool(b), b.total(), (a & b).total()] for a, b in one] for one in pairs)
    return max((np.array(one, np.float64) for one in found), key=lambda one: float(score(one)))


def score(counts: Array) -> Array:
    """From 0 to 100. Precision and recall are averaged over the sizes that both sides have."""
    predicted, wanted, both = np.moveaxis(counts, -1, 0)
    sizes = np.maximum(((predicted > 0) & (wanted > 0)).sum(-1), 1)
    precision, recall = ((both / np.maximum(total, 1)).sum(-1) / sizes for total in (predicted, wanted))
    return 500 * precision * recall / np.maximum(4 * precision + recall, 1e-16)
