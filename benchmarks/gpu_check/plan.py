"""What is measured at which size, and the form of a result."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from transformers import BartConfig

from segre_dist.data.tokenizer import Tokens
from segre_dist.doctor.trial import tiny_config
from segre_dist.model.backbones import architecture_of
from segre_dist.model.spec import Architecture
from segre_kernels.cases import PAPERS_BATCH, SMALL_BATCH, Load


class Size(NamedTuple):
    config: BartConfig
    load: Load  # an update's documents and candidates, and a search's beams and length
    matrix: int  # the side of the matmul that measures the device's rate
    repeats: int
    peer_batches: Sequence[int]
    searched: int  # documents

    @property
    def backbone(self) -> Architecture:
        return architecture_of(self.config)

    def source_length(self, rng: np.random.Generator) -> int:
        """Like news articles, of which a good part is cut to the limit."""
        return min(round(self.load.source * rng.uniform(0.4, 1.2)), self.config.max_position_embeddings)

    def summary_length(self, rng: np.random.Generator) -> int:
        """So that about a fifth of a padded pool is padding."""
        return round(self.load.length * rng.uniform(0.7, 1.3))

    def tokens(self, rng: np.random.Generator, length: int) -> Tokens:
        return np.array([0, *rng.integers(5, self.config.vocab_size, length - 2), 2], np.int32)


SIZES = {
    "real": Size(BartConfig(vocab_size=50264), PAPERS_BATCH, 8192, 5, (1, 2, 4, 8, 16, 32), 128),
    "tiny": Size(tiny_config(), SMALL_BATCH._replace(source=50), 128, 1, (1, 2), 4),
}


@dataclass(frozen=True)
class Row:
    name: str
    value: float | None = None
    unit: str = ""
    baseline: float | None = None  # in the same unit
    at_least: float | None = None
    at_most: float | None = None
    status: Literal["ok", "failed", "not installed"] = "ok"  # whether it ran and was right, whatever its speed
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def meets_goal(self) -> bool | None:
        if self.value is None or (self.at_least is None and self.at_most is None):
            return None
        return (self.at_least or -np.inf) <= self.value <= (self.at_most or np.inf)


def seconds(work: Callable[[int], Any], repeats: int) -> float:
    """The median time of `work(1)`, `work(2)` and so on, after `work(0)` as a warm-up."""
    times = []
    for repeat in range(repeats + 1):
        started = time.perf_counter()
        work(repeat)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])


def sweep(measure: Callable[[int], float], sizes: Sequence[int]) -> dict[int, float]:
    """Tries ever larger batches, up to the first that does not fit."""
    results: dict[int, float] = {}
    for size in sizes:
        try:
            results[size] = measure(size)
        except torch.OutOfMemoryError:
            if not results:
                raise
            break
    return results
