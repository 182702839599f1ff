"""Stemming as ROUGE-1.5.5 does it: WordNet's irregular forms first, else Porter's algorithm with its own step 4."""

from functools import cache, lru_cache
from importlib.resources import files


class _Rules:
    def __init__(self, pairs: str) -> None:
        """Such as "ies>i s>"."""
        self._endings = dict(pair.split(">") for pair in pairs.split())
        self._suffixes = tuple(sorted(self._endings, key=len, reverse=True))

    def apply(self, word: str, least: int) -> str:
        """Applies the rule with the longest suffix, if what is left has a measure of at least `least`."""
        if not word.endswith(self._suffixes):
            return word
        suffix = next(filter(word.endswith, self._suffixes))
        rest = word.removesuffix(suffix)
        return rest + self._endings[suffix] if not least or _measure(rest) >= least else word


_PLURAL, _EED = _Rules("sses>ss ies>i ss>ss s>"), _Rules("eed>ee")
_STEP2 = _Rules(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble logi>log"
)
_STEP3 = _Rules("icate>ic ative> alize>al iciti>ic ical>ic ful> ness>")
_STEP4 = _Rules("al> ance> ence> er> ic> able> ible> ant> ement> ou> ism> ate> iti> ous> ive> ize>")
_MENT, _ENT, _E = _Rules("ment>"), _Rules("ent> ion>"), _Rules("e>")
_KINDS = bytes(ord("v" if chr(byte) in "aeiou" else "y" if chr(byte) == "y" else "c") for byte in range(256))


@cache
def _irregular() -> dict[str, str]:
    lines = files("segre_dist.metrics").joinpath("wordnet_exceptions.txt").read_text("utf-8").splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


@lru_cache(maxsize=1 << 18)
def stem(word: str) -> str:
    if len(word) <= 3:
        return word
    return _irregular().get(word) or _porter(word)


def _shape(word: str) -> str:
    """One letter for each of the word's: v for a vowel and c for a consonant. A y after a consonant is a vowel."""
    shape = word.encode().translate(_KINDS).decode()
    while (at := shape.find("y")) >= 0:
        shape = shape.replace("y", "v" if shape[:at].endswith("c") else "c", 1)
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _is_short(word: str) -> bool:
    """Like "hop": one syllable that ends in consonant, vowel, consonant."""
    return _shape(word).lstrip("c") == "vc" and len(word) > 2 and word[-1] not in "wxy"


def _strip_inflection(word: str) -> str:
    word = _PLURAL.apply(word, 0)
    if word.endswith("eed"):
        return _EED.apply(word, 1)
    rest = word[:-2] if word.endswith("ed") else word.removesuffix("ing")
    if rest == word or "v" not in _shape(rest):
        return word
    if rest[-2:] == rest[-1] * 2 and rest[-1] not in "aeiouylsz":
        return rest[:-1]
    return rest + "e" if rest.endswith(("at", "bl", "iz")) or _is_short(rest) else rest


def _porter(word: str) -> str:
    word = _strip_inflection(word)
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    word = _STEP3.apply(_STEP2.apply(word, 1), 1)
    # Porter's step 4 removes one suffix. The script's makes three passes.
    word = _MENT.apply(_STEP4.apply(word, 2), 2)
    if word.endswith(("ent", "sion", "tion")):
        word = _ENT.apply(word, 2)
    if word.endswith("e") and not _is_short(word[:-1]):
        word = _E.apply(word, 1)
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word
