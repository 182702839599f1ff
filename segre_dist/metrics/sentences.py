"""Sentence breaks for summary-level ROUGE-L, with no data to download."""

import re
from functools import cache
from typing import Any

_ABBREVIATIONS = (
    "mr mrs ms dr prof st mt jr sr gen col lt sgt capt cpl maj adm gov sen rep rev det insp supt inc corp ltd co bros "
    "no vs v etc e.g i.e al fig a.m p.m u.s u.k u.n d.c l.a jan feb aug sept sep oct nov dec ft approx"
)
_INNER_STOP = re.compile(r"[.!?]\S*\s+\S")


@cache
def _punkt() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer  # slow to import

    parameters = PunktParameters()
    parameters.abbrev_types = set(_ABBREVIATIONS.split())
    return PunktSentenceTokenizer(parameters)


def split_sentences(text: str) -> list[str]:
    """By an untrained Punkt that knows common abbreviations."""
    return _punkt().tokenize(text) if _INNER_STOP.search(text) else [text]
