"""A run's three splits, and the documents that stand in more than one."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from segre_dist import console
from segre_dist.config import Overlap
from segre_dist.data.corpus import Corpus
from segre_dist.errors import UserError

_PAIRS = {"test_in_train": ("test", "train"), "validation_in_train": ("validation", "train")}
_PAIRS["test_in_validation"] = ("test", "validation")


class Splits(NamedTuple):
    train: Corpus
    validation: Corpus | None
    test: Corpus | None

    def _shared(self, pair: str) -> np.ndarray:
        own, other = (getattr(self, name) for name in _PAIRS[pair])
        return np.flatnonzero(np.isin(own.keys(), other.keys())) if own and other else np.arange(0)

    def overlap(self) -> dict[str, int]:
        return {pair: len(self._shared(pair)) for pair, names in _PAIRS.items() if all(getattr(self, x) for x in names)}

    def without_overlap(self, overlap: Overlap) -> Self:
        """Held-out splits always stay whole."""
        for pair, (name, other) in _PAIRS.items():
            if not len(shared := self._shared(pair)):
                continue
            corpus, keys = getattr(self, name), getattr(self, other).keys()
            original = getattr(self, other).where(int(np.argmax(keys == corpus.keys()[shared[0]])))
            found = _in_words(pair, f"{len(shared):,} of {len(corpus):,}")
            found += f", such as {corpus.where(int(shared[0]))} at {original}."
            if overlap == "stop" and pair == "test_in_train":
                raise UserError(f"{found} Set data.overlap=drop to train without them, or data.overlap=keep.")
            if overlap != "drop" or other != "train":
                console.warn(
                    f"{found} That flatters the {name} scores."
                    + " data.overlap=drop trains without them." * (other == "train")
                )
            elif (is_copy := np.isin(keys, corpus.keys())).all():
                raise UserError(f"{found} No other training document is left. To split one file, set data.holdout.*.")
            else:
                console.say(f"{found} Training goes without them.")
                self = self._replace(train=self.train.only(np.flatnonzero(~is_copy)))
        return self


def _in_words(pair: str, count: str) -> str:
    name, other = _PAIRS[pair]
    return f"{count} {name} documents also stand in the {'training' if other == 'train' else other} data"


def overlap_warnings(overlap: Mapping[str, int]) -> list[str]:
    return [
        f"{_in_words(pair, f'{n:,}')}, which flatters the {_PAIRS[pair][0]} scores." for pair, n in overlap.items() if n
    ]
