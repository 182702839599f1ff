"""The ways to cut a text into words. Each gives the text in lower case, with only spaces and line breaks between."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

import regex  # type: ignore[import-untyped]

from segre_dist.config import WordSplitter

_KEPT = (string.ascii_letters + string.digits + "\n").encode()
_LOWER_OR_SPACE = bytes(byte if byte in _KEPT else ord(" ") for byte in range(256)).lower()

# Of all that Stanford's PTBTokenizer does, these are the steps that change runs of letters and digits.
_REPLACED = {"(": "lrb", ")": "rrb", "[": "lsb", "]": "rsb", "{": "lcb", "}": "rcb", "¢": "cents", "&amp;": "&"}
_REPLACED |= {"½": "1/2", "¼": "1/4", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
_SIGN = re.compile("|".join(map(re.escape, _REPLACED)))
_NEGATION = re.compile(r"n(?<=[a-z]n)['\u2019]t\b")
_FUSED = re.compile(r"\b(can(?=not\b)|(?:gon|wan)(?=na\b)|got(?=ta\b)|(?:lem|gim)(?=me\b))")
_UNIT = re.compile(r"([.,:](?<=\d.)\d++)(?=[a-z])(?![a-z\d]*-\w)")  # as in 1.5m and 9:30am, but not 1.5m-long

_ENGLISH = ("the", "and", "of", "to", "with", "that", "from", "has")

_BRACKET_NAME = re.compile("-[LR][RSC]B-")
_ATTACHED_COMMA = re.compile(r",(?<=[a-z]{2},)\s")
_ATTACHED_STOP = re.compile(r"[a-z]{2}[.!?]\S?")

# These scripts put no spaces between words, so each of their letters counts as one, with its marks.
_UNSPACED = r"[\p{L}&&[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
_WORD_OR_BREAK = regex.compile(rf"{_UNSPACED}\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--{_UNSPACED}]\p{{M}}*)+|\n", regex.V1)


def ascii_words(text: str) -> str:
    """Runs of ASCII letters and digits, which is all that ROUGE-1.5.5 sees."""
    return text.encode("ascii", "replace").translate(_LOWER_OR_SPACE).decode()


def ptb_words(text: str) -> str:
    """What ROUGE-1.5.5 sees after the Penn Treebank tokenising that papers apply to raw text."""
    if not _is_prepared(text):
        text = _SIGN.sub(lambda sign: f" {_REPLACED[sign[0]]} ", text.lower().replace("\u00ad", ""))
        text = _FUSED.sub(r"\1 ", _UNIT.sub(r"\1 ", _NEGATION.sub(" n't", text)))
    return ascii_words(text)


def unicode_words(text: str) -> str:
    """Runs of letters and digits of any script, in one normal form."""
    if text.isascii():
        return ascii_words(text)
    return " ".join(_WORD_OR_BREAK.findall(unicodedata.normalize("NFKC", text).casefold()))


WORDS: dict[WordSplitter, Callable[[str], str]] = {"ptb": ptb_words, "ascii": ascii_words, "unicode": unicode_words}


def _is_prepared(text: str) -> bool:
    """Whether it is lower-cased and tokenised already, as published outputs are."""
    return (
        _BRACKET_NAME.sub("", text).islower()
        and not _ATTACHED_COMMA.search(text)
        and not _ATTACHED_STOP.search(text.rstrip()[-4:])
    )


def is_other_language(texts: Sequence[str]) -> bool:
    """Whether words with a letter beyond ASCII are over 1% of all, and outnumber a few common English words."""
    if all(map(str.isascii, texts)):
        return False
    counts = Counter(word for text in texts for word in unicode_words(text).split())
    other = sum(count for word, count in counts.items() if not word.isascii())
    return other > max(counts.total() / 100, sum(counts[word] for word in _ENGLISH))
