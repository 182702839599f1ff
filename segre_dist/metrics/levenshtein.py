"""The normalised Levenshtein distance of the paper's Eq. 15."""

from rapidfuzz.distance import Levenshtein

SIGNATURE = "levenshtein|unit:character|case:kept|references:nearest"


def distance(text: str, other: str) -> float:
    """Edits of single characters over the longer length, from 0 to 1. Any run of white space is one space."""
    return Levenshtein.normalized_distance(" ".join(text.split()), " ".join(other.split()))
