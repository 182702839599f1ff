"""How much of a summary is not copied from its document, and how much it repeats itself."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from segre_dist.metrics.words import unicode_words

SIZES = (1, 2, 3, 4)
NOVELTY_SIGNATURE = "novelty|tokens:unicode|count:distinct|document:whole"
REPETITION_SIGNATURE = "repetition|tokens:unicode"


def novelty(summary: str, document: str) -> list[float]:
    """For each size, the percentage of the summary's distinct n-grams that the document lacks. 0 if it has none."""
    words = unicode_words(summary).split()
    own = [set(_ngrams(words, size)) for size in SIZES]
    return [_percent(len(mine - theirs), len(mine)) for mine, theirs in zip(own, _known(document), strict=True)]


def repetition(summary: str) -> list[float]:
    """For each size, the percentage of the summary's n-grams that repeat an earlier one. 0 if it has none."""
    words = unicode_words(summary).split()
    own = [list(_ngrams(words, size)) for size in SIZES]
    return [_percent(len(mine) - len(set(mine)), len(mine)) for mine in own]


@lru_cache(maxsize=1)  # a document's versions come one after another
def _known(document: str) -> list[set[tuple[str, ...]]]:
    words = unicode_words(document).split()
    return [set(_ngrams(words, size)) for size in SIZES]


def _ngrams(words: Sequence[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(size)), strict=False)


def _percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0
