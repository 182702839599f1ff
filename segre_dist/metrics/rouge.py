"""ROUGE-1, ROUGE-2 and summary-level ROUGE-L F1, equal to `ROUGE-1.5.5.pl -n 2 -m` with its exception table filled."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple

from segre_dist.metrics.sentences import split_sentences
from segre_dist.metrics.stemmer import stem

_WORD = re.compile("[A-Za-z0-9]+")
Sentences = list[list[str]]


class Rouge(NamedTuple):
    """F1 from 0 to 100."""

    rouge1: float
    rouge2: float
    rougeLsum: float


class _Counts(NamedTuple):
    hits: int
    predicted: int
    wanted: int


def signature(split: bool) -> str:
    return f"rouge|stem:porter+wordnet-2.0|tokens:ascii|sentences:lines{',else-punkt' if split else ''}|average:mean"


def has_words(text: str) -> bool:
    """Whether ROUGE sees anything in it. It knows only ASCII letters and digits."""
    return bool(_WORD.search(text))


def rouge(prediction: str, references: Sequence[str], split: bool = True) -> Rouge:
    """With several references, hits and totals are summed over them. A text without words scores 0.

    Each line is a sentence. With `split`, a text of one line is split into sentences, as papers do before the script.
    """
    predicted = _words(prediction, split)
    counts = [_counts(predicted, _words(reference, split)) for reference in references]
    return Rouge(*(_f1(*map(sum, zip(*metric, strict=True))) for metric in zip(*counts, strict=True)))


def mean_rouge(scores: Sequence[Rouge]) -> Rouge:
    return Rouge(*map(fmean, zip(*scores, strict=True)))


def _words(text: str, split: bool) -> Sentences:
    lines = text.strip().split("\n")
    sentences = split_sentences(lines[0]) if split and len(lines) == 1 else lines
    return [[stem(word.lower()) for word in _WORD.findall(sentence)] for sentence in sentences]


def _counts(prediction: Sentences, reference: Sentences) -> tuple[_Counts, _Counts, _Counts]:
    predicted, wanted = list(chain(*prediction)), list(chain(*reference))
    in_order = [word for sentence in reference for word in _union_lcs(sentence, prediction)]
    return (
        _clipped(predicted, wanted),
        _clipped(list(pairwise(predicted)), list(pairwise(wanted))),
        _Counts(_clipped(predicted, in_order).hits, len(predicted), len(wanted)),
    )


def _clipped(predicted: Sequence[object], wanted: Sequence[object]) -> _Counts:
    return _Counts((Counter(predicted) & Counter(wanted)).total(), len(predicted), len(wanted))


def _union_lcs(reference: list[str], prediction: Sentences) -> list[str]:
    """The words of a reference sentence that lie on its longest common subsequence with any predicted sentence.

    A column of the LCS table is one integer, whose bit i is 0 where the length grows at reference word i.
    """
    places: dict[str, int] = {}
    for index, word in enumerate(reference):
        places[word] = places.get(word, 0) | 1 << index
    everywhere, marked = (1 << len(reference)) - 1, 0
    for sentence in prediction:
        flat, columns = everywhere, []
        for word in sentence:
            equal = places.get(word, 0)
            flat = (flat + (flat & equal) | flat & ~equal) & everywhere
            columns.append((equal, flat))
        # Back from the end, with the script's ties: drop reference words while that loses nothing, up to an equal one.
        remaining = everywhere
        for equal, flat in reversed(columns):
            stops = (equal | ~flat) & remaining
            if not stops:
                break
            stop = 1 << stops.bit_length() - 1
            marked |= stop & equal
            remaining = stop - 1 if stop & equal else 2 * stop - 1
    return [word for index, word in enumerate(reference) if marked >> index & 1]


def _f1(hits: int, predicted: int, wanted: int) -> float:
    # The script rounds both shares to 5 decimals before it combines them.
    precision, recall = (round(hits / total, 5) if total else 0.0 for total in (predicted, wanted))
    return 100 * round(precision * recall / (0.5 * precision + 0.5 * recall), 5) if precision and recall else 0.0
