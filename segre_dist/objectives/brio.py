"""BRIO's ranking loss (Liu et al., 2022), as its code computes it: a mean within each gap of rank, summed over gaps."""

from torch import Tensor

from segre_dist.objectives.ranking import Ranking, hinge, ordered_pairs


class Brio(Ranking):
    def pool_loss(self, score_BC: Tensor, quality_BC: Tensor, real_BC: Tensor) -> Tensor:
        pairs_BCC, gap_CC = ordered_pairs(real_BC)
        pairs_with_that_gap_BCC = (real_BC.sum(1)[:, None, None] - gap_CC).clamp(min=1)
        return (hinge(score_BC, self.config.margin * gap_CC) * pairs_BCC / pairs_with_that_gap_BCC).sum((1, 2))
