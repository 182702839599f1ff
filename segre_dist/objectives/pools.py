"""What the objectives over pools of candidates share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from segre_dist.config.objectives import PoolConfig
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.seq2seq import TokenScores


def sequence_scores(batch: ScoreBatch, scores: TokenScores, config: PoolConfig) -> Tensor:
    """scale * log P / length^alpha for each target of the batch."""
    return config.scale * batch.sums(scores.logp_N) / batch.inputs.sums(batch.chosen_N).clamp(min=1) ** config.alpha


def padded(values_C: Tensor, counts: Sequence[int], padding: float = 0.0) -> Tensor:
    """B x C, from the candidates of one document after another."""
    return pad_sequence(list(values_C.split(list(counts))), batch_first=True, padding_value=padding)


@torch.no_grad()
def pool_statistics(score_BC: Tensor, reward_BC: Tensor) -> dict[str, Tensor]:
    """Signs of whether the model is learning to rank. `score_BC` is NaN where a pool has no candidate."""
    pairs_BCC = (score_BC[:, :, None] - score_BC[:, None]) * (reward_BC[:, :, None] - reward_BC[:, None])
    order_BCC = pairs_BCC.nan_to_num(0.0).sign()
    return {
        "score_spread": (score_BC - score_BC.nanmean(1, keepdim=True)).square().nanmean(1).sqrt().sum(),
        # Agreeing less disagreeing pairs, over the pairs without a tie: 1 if scores rank as rewards do.
        "rank_correlation": (order_BCC.sum((1, 2)) / order_BCC.abs().sum((1, 2)).clamp(min=1)).sum(),
    }
