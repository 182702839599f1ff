"""Stemming as ROUGE-1.5.5 does it: WordNet's irregular forms first, else Porter's algorithm with its own step 4."""

from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from importlib.resources import files


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split(">") for pair in pairs.split())


_STEP2 = _table(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble logi>log"
)
_STEP3 = _table("icate>ic ative> alize>al iciti>ic ical>ic ful> ness>")
_STEP4 = _table("al> ance> ence> er> ic> able> ible> ant> ement> ou> ism> ate> iti> ous> ive> ize>")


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
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _is_short(word: str) -> bool:
    """Like "hop": one syllable that ends in consonant, vowel, consonant."""
    return _shape(word).lstrip("c") == "vc" and len(word) > 2 and word[-1] not in "wxy"


def _longest(word: str, suffixes: Collection[str]) -> str:
    if not word.endswith(tuple(suffixes)):
        return ""
    return max((suffix for suffix in suffixes if word.endswith(suffix)), key=len)


def _replace(word: str, rules: Mapping[str, str], least: int) -> str:
    """Applies the rule with the longest suffix, if what is left has a measure of at least `least`."""
    suffix = _longest(word, rules)
    rest = word.removesuffix(suffix)
    return rest + rules[suffix] if suffix and _measure(rest) >= least else word


def _strip_inflection(word: str) -> str:
    word = _replace(word, {"sses": "ss", "ies": "i", "ss": "ss", "s": ""}, 0)
    suffix = _longest(word, ("eed", "ed", "ing"))
    if suffix == "eed":
        return _replace(word, {"eed": "ee"}, 1)
    rest = word.removesuffix(suffix)
    if not suffix or "v" not in _shape(rest):
        return word
    if rest[-2:] == rest[-1] * 2 and rest[-1] not in "aeiouylsz":
        return rest[:-1]
    return rest + "e" if rest.endswith(("at", "bl", "iz")) or _is_short(rest) else rest


def _porter(word: str) -> str:
    word = _strip_inflection(word)
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = word[:-1] + "i"
    word = _replace(_replace(word, _STEP2, 1), _STEP3, 1)
    # Porter's step 4 removes one suffix. The script's makes three passes.
    for rules in (_STEP4, {"ment": ""}):
        word = _replace(word, rules, 2)
    if word.endswith(("ent", "sion", "tion")):
        word = _replace(word, {"ent": "", "ion": ""}, 2)
    if word.endswith("e") and not _is_short(word[:-1]):
        word = _replace(word, {"e": ""}, 1)
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word
