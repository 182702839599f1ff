"""Sentence breaks for summary-level ROUGE-L and for edits, with no data to download."""

import re
from functools import cache
from typing import Any

from segre_dist.config import WordSplitter

_ABBREVIATIONS = (
    "mr mrs ms dr prof st mt jr sr gen col lt sgt capt cpl maj adm gov sen rep rev det insp supt inc corp ltd co bros "
    "no vs v etc e.g i.e al fig a.m p.m u.s u.k u.n d.c l.a jan feb aug sept sep oct nov dec ft approx"
)
_INNER_STOP = re.compile(r"[.!?]\S*\s+\S")
# Chinese and Japanese, Indic, Arabic and Urdu, Armenian, Ethiopic, Burmese and Khmer ends of a sentence.
_OTHER_STOPS = "\u3002\uff01\uff1f\u0964\u0965\u061f\u06d4\u0589\u1362\u104b\u17d4"
_OTHER_STOP = re.compile(f"[{_OTHER_STOPS}]")
_CLOSERS = "[\"')\\]\u2019\u201d\u00bb\u300d\u300f\uff09]*"
_END = re.compile(f"[.!?{_OTHER_STOPS}]\\s?{_CLOSERS}$")
_BREAK = re.compile(rf"(?P<stop>[{_OTHER_STOPS}]+{_CLOSERS})|\n|<n>")  # PEGASUS writes the last for a line break


@cache
def _punkt() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer  # slow to import

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


def split_sentences(text: str) -> list[str]:
    """By an untrained Punkt that knows common abbreviations."""
    return _punkt().tokenize(text) if _INNER_STOP.search(text) else [text]


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Where each sentence starts and ends, in any script. Only spaces and line breaks lie between them."""
    spans, at = [], 0
    for line in _BREAK.sub(lambda found: (found["stop"] or "") + "\n", text).split("\n"):
        for sentence in filter(None, map(str.strip, split_sentences(line))):
            start = text.index(sentence, at)
            spans.append((start, at := start + len(sentence)))
    return spans


def has_stop(sentence: str) -> bool:
    return bool(_END.search(sentence))


def sentences_of(text: str, tokenizer: WordSplitter) -> str:
    """The text with one sentence on each line. If it has line breaks already, those are its sentence breaks."""
    text = text.strip()
    if "\n" in text:
        return text
    lines = "\n".join(split_sentences(text))
    return _OTHER_STOP.sub("\n", lines) if tokenizer == "unicode" else lines
