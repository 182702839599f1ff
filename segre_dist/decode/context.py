"""What a sentence needs of those before it, so that an edit leaves no reference dangling."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import regex  # type: ignore[import-untyped]

from segre_dist.metrics.words import unicode_words

_FULL_NAME = regex.compile(r"\b(?=(\p{Lu}\w+ (\p{Lu}\w+)))")
# English only. In other languages this is left to the model's judgement.
_LEANS_BACK = regex.compile(
    r"\W*(he|she|it|they|his|her|its|their|this|that|these|those|both|but|however|instead|others?|another)\b", regex.I
)
_LEAST_SHARED = 0.5  # of the words of two sentences that stand for each other


class Context(NamedTuple):
    opens: bool  # only a sentence that was written first can stand first
    surnames: frozenset[str]  # which it gives without the rest of the name
    antecedent: frozenset[str] | None  # the words of the sentence before, if it starts with a pronoun or the like

    @classmethod
    def of(cls, text: str, before: Sequence[str]) -> Self:
        """`before` are the sentences after which it was written."""
        names = _FULL_NAME.findall(" ".join(before))
        surnames = frozenset(last for full, last in names if last in text and full not in text)
        return cls(not before, surnames, _words(before[-1]) if before and _LEANS_BACK.match(text) else None)

    def is_met_by(self, before: Sequence[str]) -> bool:
        if not before:
            return self.opens
        if self.antecedent is not None:
            found = _words(before[-1])
            if 2 * len(found & self.antecedent) < _LEAST_SHARED * (len(found) + len(self.antecedent)):
                return False
        return all(any(name in one for one in before) for name in self.surnames)


def _words(text: str) -> frozenset[str]:
    return frozenset(unicode_words(text).split())
