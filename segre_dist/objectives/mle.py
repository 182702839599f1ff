"""Maximum likelihood on the references (Eq. 2)."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from segre_dist.config.objectives import ObjectiveConfig
from segre_dist.data.tokenizer import SpecialTokens, Text
from segre_dist.model.batch import Request, ScoreBatch, chosen_span
from segre_dist.model.seq2seq import TokenScores
from segre_dist.objectives.base import Example, Objective


def nll(batch: ScoreBatch, scores: TokenScores, config: ObjectiveConfig) -> Tensor:
    """For each target of the batch, summed over its tokens."""
    return -batch.sums(scores.logp_N.lerp(scores.mean_logp_N, config.label_smoothing))


def nll_count(reference: Text, special: SpecialTokens, config: ObjectiveConfig) -> int:
    return len(chosen_span(reference, special)) if config.nll_reduction == "mean" else 1


class Mle(Objective):
    @property
    def weights(self) -> dict[str, float]:
        return {"loss_nll": self.config.nll_weight}

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        return Request(example.source, [example.reference])

    def counts(self, request: Request) -> dict[str, int]:
        return {"loss_nll": nll_count(request.drafted[0], self.special, self.config)}

    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        return {"loss_nll": nll(batch, scores, self.config).sum()}
