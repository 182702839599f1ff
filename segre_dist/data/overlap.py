"""Held-out documents that also stand in the training data."""

import numpy as np

from segre_dist import console
from segre_dist.config import Overlap
from segre_dist.data.corpus import Corpus
from segre_dist.errors import UserError


def without_overlap(train: Corpus, validation: Corpus | None, test: Corpus | None, overlap: Overlap) -> Corpus:
    """The training data to use. Held-out splits always stay whole."""
    for name, corpus in {"test": test, "validation": validation}.items():
        if corpus is None or not len(shared := np.flatnonzero(np.isin(corpus.keys(), train.keys()))):
            continue
        is_copy = np.isin(train.keys(), corpus.keys())
        original = int(np.argmax(train.keys() == corpus.keys()[shared[0]]))
        found = (
            f"{len(shared):,} of {len(corpus):,} {name} documents also stand in the training data, such as "
            f"{corpus.where(int(shared[0]))} at {train.where(original)}."
        )
        if overlap == "stop" and name == "test":
            raise UserError(f"{found} Set data.overlap=drop to train without them, or data.overlap=keep.")
        if overlap != "drop":
            console.warn(f"{found} That flatters the {name} scores. data.overlap=drop trains without them.")
        elif is_copy.all():
            raise UserError(f"{found} No other training document is left. To split one file, set data.holdout.*.")
        else:
            console.say(f"{found} Training goes without them.")
            train = train.only(np.flatnonzero(~is_copy))
    return train
