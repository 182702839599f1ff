"""Adds the coverage loss on the reference to any objective."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import Text
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.seq2seq import TokenScores
from segre_dist.model.weights import ReadWeight
from segre_dist.objectives.base import Example, Objective
from segre_dist.objectives.mle import nll_count


class Covered(Objective):
    """The reference is the first text of each path. Its coverage is reduced and weighted like its NLL."""

    def __init__(self, inner: Objective) -> None:
        self._inner, self.config, self.special, self.side_models = inner, inner.config, inner.special, inner.side_models

    @property
    def weights(self) -> dict[str, float]:
        return self._inner.weights | {"loss_coverage": self.config.coverage_weight * self.config.nll_weight}

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        return replace(self._inner.request(example, rng), coverage=True)

    def draft_to_revise(self, example: Example, rng: np.random.Generator) -> Text | None:
        return self._inner.draft_to_revise(example, rng)

    def counts(self, request: Request) -> dict[str, int]:
        count = nll_count(request.drafted[0], self.special, self.config) * (2 if request.revised else 1)
        return self._inner.counts(request) | {"loss_coverage": count}

    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        if scores.coverage_N is None:
            raise RuntimeError("The requests did not ask for coverage.")
        paths = [len(texts) for request in requests for texts in (request.drafted, request.revised) if texts]
        total = torch.stack([path[0] for path in batch.sums(scores.coverage_N).split(paths)]).sum()
        return self._inner.sums(requests, batch, scores) | {"loss_coverage": total}

    def after_update(self, read: ReadWeight, step: int) -> None:
        self._inner.after_update(read, step)
