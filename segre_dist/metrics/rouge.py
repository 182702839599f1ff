"""ROUGE-1, ROUGE-2 and summary-level ROUGE-L F1, equal to `ROUGE-1.5.5.pl -n 2 -m` with its exception table filled."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

from segre_dist.config import Combine, WordSplitter
from segre_dist.metrics.sentences import sentences_of
from segre_dist.metrics.stemmer import stem
from segre_dist.metrics.words import WORDS

Sentences = list[list[str]]


class Rouge(NamedTuple):
    """F1 from 0 to 100."""

    rouge1: float
    rouge2: float
    rougeLsum: float


def mean_rouge(scores: Mapping[str, Any]) -> Any:
    """Of the three, which may be numbers or arrays. Validation chooses by it."""
    return sum(scores[name] for name in Rouge._fields) / len(Rouge._fields)


def signature(split: bool, tokenizer: WordSplitter, combine: Combine = "pooled") -> str:
    stemming = "none" if tokenizer == "unicode" else "porter+wordnet-2.0"
    rest = f"sentences:lines{',else-punkt' if split else ''}|average:mean" + f"|references:{combine}" * (
        combine != "pooled"
    )
    return f"rouge|stem:{stemming}|tokens:{tokenizer}|{rest}"


def has_words(text: str, tokenizer: WordSplitter = "unicode") -> bool:
    """Whether ROUGE sees anything in it."""
    return bool(WORDS[tokenizer](text).strip())


def rouge(prediction: str, references: Sequence[str], split: bool = True, tokenizer: WordSplitter = "ascii") -> Rouge:
    """With several references, hits and totals are summed over them. A text without words scores 0.

    Each line is a sentence. With `split`, a text of one line is split into sentences, as papers do before the script.
    """
    sentences = _words(prediction, split, tokenizer)
    words = list(chain(*sentences))
    unigrams = bigrams = in_order = total = total_bigrams = 0
    for reference in references:
        wanted_sentences = _words(reference, split, tokenizer)
        wanted = list(chain(*wanted_sentences))
        unigrams += _hits(words, wanted)
        bigrams += _hits(list(pairwise(words)), pairwise(wanted))
        if len(sentences) == len(wanted_sentences) == 1:
            in_order += _lcs_length(wanted, words)
        else:
            in_order += _hits([word for one in wanted_sentences for word in _union_lcs(one, sentences)], words)
        total, total_bigrams = total + len(wanted), total_bigrams + max(len(wanted) - 1, 0)
    return Rouge(
        _f1(unigrams, len(words) * len(references), total),
        _f1(bigrams, (len(words) - 1) * len(references), total_bigrams),
        _f1(in_order, len(words) * len(references), total),
    )


def _words(text: str, split: bool, tokenizer: WordSplitter) -> Sentences:
    lines = WORDS[tokenizer](sentences_of(text, tokenizer) if split else text).split("\n")
    return [line.split() if tokenizer == "unicode" else list(map(stem, line.split())) for line in lines]


def _hits(items: Sequence[Hashable], others: Iterable[Hashable]) -> int:
    """The size of their intersection as multisets. `Counter` takes several times as long on texts this short."""
    unused = dict.fromkeys(items, 0)
    if len(unused) == len(items):
        return len(unused.keys() & others)
    for item in items:
        unused[item] += 1
    hits = 0
    for item in filter(unused.get, others):
        unused[item] -= 1
        hits += 1
    return hits


def _places(words: list[str]) -> dict[str, int]:
    """For each word, a bit for each position that it has."""
    places: dict[str, int] = {}
    for index, word in enumerate(words):
        places[word] = places.get(word, 0) | 1 << index
    return places


def _lcs_length(reference: list[str], sentence: list[str]) -> int:
    """Between two single sentences, the last column of `_union_lcs` says all, and no way back is needed."""
    flat = everywhere = (1 << len(reference)) - 1
    for equal in filter(None, map(_places(reference).get, sentence)):
        flat = (flat + (flat & equal) | flat & ~equal) & everywhere
    return len(reference) - flat.bit_count()


def _union_lcs(reference: list[str], prediction: Sentences) -> list[str]:
    """The words of a reference sentence that lie on its longest common subsequence with any predicted sentence.

    A column of the LCS table is one integer, whose bit i is 0 where the length grows at reference word i.
    """
    places, everywhere, marked = _places(reference), (1 << len(reference)) - 1, {}
    for sentence in prediction:
        flat, columns, after_equal = everywhere, [], False
        for equal in map(places.get, sentence):
            if equal:
                flat = (flat + (flat & equal) | flat & ~equal) & everywhere
                columns.append((equal, flat))
                after_equal = True
            elif after_equal:  # further words without a match would only repeat this column
                columns.append((0, flat))
                after_equal = False
        # Back from the end, with the script's ties: drop reference words while that loses nothing, up to an equal one.
        remaining = everywhere
        for equal, flat in reversed(columns):
            stops = (equal | ~flat) & remaining
            if not stops:
                break
            index = stops.bit_length() - 1
            if equal >> index & 1:
                marked[index], remaining = reference[index], (1 << index) - 1
            else:
                remaining = (2 << index) - 1
    return list(marked.values())


@lru_cache(maxsize=1 << 16)  # rounding is slow, and the same few counts recur
def _f1(hits: int, predicted: int, wanted: int) -> float:
    if not hits:
        return 0.0
    # The script rounds both shares to 5 decimals before it combines them.
    precision, recall = round(hits / predicted, 5), round(hits / wanted, 5)
    return 100 * round(precision * recall / (0.5 * precision + 0.5 * recall), 5) if precision and recall else 0.0
