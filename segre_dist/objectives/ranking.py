"""A loss on the order of a document's candidates, beside the reference's NLL. It trains no second encoder."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from segre_dist.config.objectives import RankingConfig
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.seq2seq import TokenScores
from segre_dist.objectives.base import Example, Note
from segre_dist.objectives.mle import Mle, nll
from segre_dist.objectives.notes import QUALITIES, TextRewards
from segre_dist.objectives.pools import padded, pool_statistics, sequence_scores
from segre_kernels.backend import upload


class Ranking(Mle):
    """A request has the reference and then the candidates, best first. Equal ones keep the order of the pool."""

    uses_candidates = True

    @abstractmethod
    def pool_loss(self, score_BC: Tensor, quality_BC: Tensor, real_BC: Tensor) -> Tensor:
        """For each document. `real_BC` is False where a smaller pool is filled up."""

    @classmethod
    def notes(cls, config: RankingConfig) -> dict[str, type[Note]]:
        return {"quality": QUALITIES[config.quality]} | ({"texts": TextRewards} if config.rewards else {})

    @property
    def weights(self) -> dict[str, float]:
        return {"loss_rank": self.config.er_weight, **super().weights}

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        quality = example.notes["quality"] + example.notes.get("texts", 0)
        order = np.argsort(-quality, kind="stable")
        texts = [example.reference, *(example.candidates[index] for index in order)]
        return Request(example.source, texts, context={"quality": quality[order]})

    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        texts = [len(request.drafted) for request in requests]
        counts, device = [count - 1 for count in texts], scores.logp_N.device
        score_C = torch.cat([own[1:] for own in sequence_scores(batch, scores, self.config).split(texts)])
        quality_BC = padded(upload(np.concatenate([one.context["quality"] for one in requests]), device), counts)
        real_BC = padded(torch.ones_like(score_C), counts).bool()
        return {
            "loss_rank": self.pool_loss(padded(score_C, counts), quality_BC, real_BC).sum(),
            "loss_nll": torch.stack([own[0] for own in nll(batch, scores, self.config).split(texts)]).sum(),
            **pool_statistics(padded(score_C, counts, torch.nan), quality_BC),
        }


def ordered_pairs(real_BC: Tensor) -> tuple[Tensor, Tensor]:
    """For each (i, j): whether both are candidates and i comes first, and j - i."""
    place_C = torch.arange(real_BC.shape[1], device=real_BC.device)
    gap_CC = place_C - place_C[:, None]
    return real_BC[:, :, None] & real_BC[:, None] & (gap_CC > 0), gap_CC


def hinge(score_BC: Tensor, margin: Tensor | float) -> Tensor:
    """For each (i, j), by how much i fails to lead j by the margin."""
    return (margin + score_BC[:, None] - score_BC[:, :, None]).relu()
