"""The noam learning-rate schedule."""

from dataclasses import dataclass
from typing import Self

from segre_dist.config import Budget

_PAPER_WARMUP = 3000
_PAPER_PEAK = 2e-3 / _PAPER_WARMUP**0.5
_SCRATCH_PEAK = 7e-4  # the original Transformer's, for weights or adapters that are new


def total_steps(budget: Budget, steps_per_epoch: int) -> int:
    if budget.steps is not None:
        return budget.steps
    return steps_per_epoch * (1 if budget.epochs is None else budget.epochs)


@dataclass(frozen=True)
class Schedule:
    lr: float
    warmup: int

    @classmethod
    def of(cls, budget: Budget, steps: int, is_new: bool = False) -> Self:
        """A short run would never leave the paper's warm-up, so by default that shrinks and its peak stays."""
        warmup = max(1, min(_PAPER_WARMUP, steps // 10) if budget.warmup is None else budget.warmup)
        return cls(budget.lr or (_SCRATCH_PEAK if is_new else _PAPER_PEAK) * warmup**0.5, warmup)

    def rate(self, step: int) -> float:
        return self.lr * min(step**-0.5, step * self.warmup**-1.5)

    def __str__(self) -> str:
        return f"the rate peaks at {self.rate(self.warmup):.3g} on step {self.warmup}"
