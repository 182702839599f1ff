"""Objectives turn per-token scores into loss terms. The loop and the engines do not know which one runs."""

from segre_dist.objectives.base import Objective
from segre_dist.objectives.mle import Mle
from segre_dist.objectives.segre import Segre

OBJECTIVES: dict[str, type[Objective]] = {"segre": Segre, "mle": Mle}
