"""Intervals and paired tests over documents. The same seed gives every measure and system the same resamples."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

RESAMPLES = 1000
_AT_ONCE = 5  # resamples in memory


def _ratio(sums: Array) -> Array:
    return sums[..., 0] / sums[..., 1]


@dataclass(frozen=True)
class Column:
    """One measure of one system, as statistics that add up over documents."""

    statistics: Array  # its first axis is the documents
    value_of: Callable[[Array], Array]  # from summed statistics, with any axes before them

    @classmethod
    def mean_of(cls, values: Sequence[float] | Array) -> Self:
        return cls(np.stack([values, np.ones(len(values))], axis=1), _ratio)

    @property
    def value(self) -> float:
        return float(self.value_of(self.statistics.sum(0)))

    @property
    def by_document(self) -> Array:
        return self.value_of(self.statistics)

    def weighted(self, weights_RD: Array) -> Array:
        return np.tensordot(weights_RD, self.statistics, 1)


class Estimate(NamedTuple):
    """A value on the whole set, and its 95% percentile interval."""

    value: float
    low: float
    high: float


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    p: float  # two-sided


def signature(seed: int) -> str:
    return f"interval|bootstrap:percentile|level:95|resamples:{RESAMPLES}|seed:{seed}"


def estimates[K](columns: Mapping[K, Column], seed: int = 0) -> dict[K, Estimate]:
    """All columns are over the same documents."""
    resampled = _resampled(list(columns.values()), seed)
    return {key: _estimate(column.value, row) for (key, column), row in zip(columns.items(), resampled, strict=True)}


def differences[K](pairs: Mapping[K, tuple[Column, Column]], seed: int = 0) -> dict[K, Difference]:
    """The first of each pair minus the second, with a paired bootstrap's interval and a randomisation test's p."""
    columns = [column for pair in pairs.values() for column in pair]
    resampled = _resampled(columns, seed)
    # If the two systems were alike, swapping them in any document would be as likely to give so large a gap.
    extreme, rng = np.zeros(len(pairs)), np.random.default_rng(seed)
    for shape in _chunks(columns):
        swapped_RD = rng.integers(2, size=shape).astype(np.float64)
        for index, (one, other) in enumerate(pairs.values()):
            moved = other.weighted(swapped_RD) - one.weighted(swapped_RD)
            gaps = one.value_of(one.statistics.sum(0) + moved) - one.value_of(other.statistics.sum(0) - moved)
            extreme[index] += np.sum(np.abs(gaps) >= abs(one.value - other.value) - 1e-9)
    return {
        key: Difference(*_estimate(one.value - other.value, gaps), float(count + 1) / (RESAMPLES + 1))
        for (key, (one, other)), gaps, count in zip(
            pairs.items(), resampled[::2] - resampled[1::2], extreme, strict=True
        )
    }


def _chunks(columns: Sequence[Column]) -> Iterator[tuple[int, int]]:
    return ((_AT_ONCE, len(columns[0].statistics)) for _ in range(RESAMPLES // _AT_ONCE if columns else 0))


def _resampled(columns: Sequence[Column], seed: int) -> Array:
    """Each column's value on each resample."""
    rng, parts = np.random.default_rng(seed), [np.empty((len(columns), 0))]
    for shape in _chunks(columns):
        draws_RD = rng.integers(shape[1], size=shape)
        weights_RD = np.array([np.bincount(draws, minlength=len(draws)) for draws in draws_RD], np.float64)
        parts.append(np.array([column.value_of(column.weighted(weights_RD)) for column in columns]))
    return np.concatenate(parts, axis=1)


def _estimate(value: float, resampled: Array) -> Estimate:
    return Estimate(value, *np.percentile(resampled, [2.5, 97.5]).tolist())
