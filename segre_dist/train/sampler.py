"""Which documents an update takes, and which rank computes each. Nothing here depends on the rank that asks."""

import math
from collections.abc import Sequence

import numpy as np

_ORDER, _DRAWS, _DROPOUT, _SUBSET = range(4)  # one random stream for each purpose


class Sampler:
    """Every epoch visits each document once, so its last update may be short."""

    def __init__(self, documents: int, batch_size: int, seed: int) -> None:
        self._documents, self._batch_size, self._seed = documents, batch_size, seed
        self.steps_per_epoch = math.ceil(documents / batch_size)
        self._epoch, self._order = -1, np.arange(0)

    def batch(self, step: int) -> list[tuple[int, np.random.Generator]]:
        """The documents of update `step` (from 1), each with the generator for its draws in this epoch."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = np.random.default_rng([_ORDER, self._seed, epoch]).permutation(self._documents)
        documents = self._order[position * self._batch_size : (position + 1) * self._batch_size].tolist()
        return [(document, np.random.default_rng([_DRAWS, self._seed, epoch, document])) for document in documents]


def dropout_seed(seed: int, step: int, rank: int, micro_batch: int) -> int:
    return int(np.random.default_rng([_DROPOUT, seed, step, rank, micro_batch]).integers(2**63))


def seeded_subset(documents: int, size: int, seed: int) -> list[int]:
    return sorted(np.random.default_rng([_SUBSET, seed]).permutation(documents)[:size].tolist())


def _balance(items: Sequence[int], sizes: Sequence[int], count: int) -> list[list[int]]:
    """Deals the items into `count` bins, largest first, each to the lightest bin."""
    bins: list[list[int]] = [[] for _ in range(count)]
    loads = [0] * count
    for item in sorted(items, key=lambda item: -sizes[item]):
        lightest = loads.index(min(loads))
        bins[lightest].append(item)
        loads[lightest] += sizes[item]
    return bins


def plan_update(sizes: Sequence[int], ranks: int, budget: int) -> list[list[list[int]]]:
    """For each rank, its micro-batches, as indices into `sizes`.

    Ranks and micro-batches are balanced by tokens. Only a lone document may exceed `budget`. Every rank gets the same
    number of micro-batches, so some may be empty.
    """
    shares = _balance(range(len(sizes)), sizes, ranks)
    count = max(math.ceil(sum(min(sizes[item], budget) for item in share) / budget) for share in shares)
    while True:
        plan = [_balance(share, sizes, count) for share in shares]
        if all(len(items) < 2 or sum(sizes[item] for item in items) <= budget for rank in plan for items in rank):
            return plan
        count += 1
