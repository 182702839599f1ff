"""The coverage loss on the reference, a term that an update adds to any objective's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.objectives.base import Objective
from segre_dist.objectives.mle import nll_count


def coverage_count(objective: Objective, request: Request) -> int:
    """The reference is the first text of each path. Its coverage is reduced like its NLL."""
    return nll_count(request.drafted[0], objective.special, objective.config) * (2 if request.revised else 1)


def coverage_sum(requests: Sequence[Request], batch: ScoreBatch, coverage_N: Tensor) -> Tensor:
    paths = [len(texts) for request in requests for texts in (request.drafted, request.revised) if texts]
    return torch.stack([path[0] for path in batch.sums(coverage_N).split(paths)]).sum()
