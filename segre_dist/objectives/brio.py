"""BRIO's ranking loss (Liu et al., 2022), as its code computes it: a mean within each gap of rank, summed over gaps."""

from torch import Tensor

from segre_dist.objectives.ranking import Ranking, hinge, ordered_pairs


def ranking_loss(score_BC: Tensor, real_BC: Tensor, margin: float) -> Tensor:
    """For each pool, whose best candidate comes first."""
    pairs_BCC, gap_CC = ordered_pairs(real_BC)
    pairs_with_that_gap_BCC = (real_BC.sum(1)[:, None, None] - gap_CC).clamp(min=1)
    return (hinge(score_BC, margin * gap_CC) * pairs_BCC / pairs_with_that_gap_BCC).sum((1, 2))


class Brio(Ranking):
    def pool_loss(self, score_BC: Tensor, quality_BC: Tensor, real_BC: Tensor) -> Tensor:
        return ranking_loss(score_BC, real_BC, self.config.margin)
