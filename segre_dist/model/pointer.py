"""The pointer-generator head and the coverage loss (See et al., 2017), from the last layer's cross-attention.

    P(w) = p_gen * P_vocabulary(w) + (1 - p_gen) * sum of the attention on the tokens that are w

Attention is the mean over heads. All of it is fp32.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_dist.model.batch import ScoreBatch
from segre_dist.model.layers import Attend

_LEAST_COPIED = 1e-20  # keeps the logarithm and its gradient finite for a word that gets no attention


class Tap:
    """An `Attend` that keeps what the last layer gave it, since fused attention never forms its weights."""

    q_NHE: Tensor
    kv: Sequence[Tensor]

    def __init__(self, attend: Attend, depth: int) -> None:
        self._attend, self._last = attend, depth - 1

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        if layer == self._last:
            self.q_NHE, self.kv = q_NHE, kv
        return self._attend(layer, q_NHE, kv, dropout)


def attention_weights(q_NHE: Tensor, k_MHE: Tensor) -> Tensor:
    scores_HNM = (q_NHE * q_NHE.shape[2] ** -0.5).transpose(0, 1) @ k_MHE.permute(1, 2, 0)
    return scores_HNM.softmax(2, dtype=torch.float32).mean(0)


def copied(attention_NM: Tensor, tokens_M: Tensor, size: int) -> Tensor:
    """N x `size`: the attention on each id."""
    return attention_NM.new_zeros(len(attention_NM), size).index_add_(1, tokens_M, attention_NM)


def mix(gate: Tensor, logp: Tensor, attention: Tensor) -> Tensor:
    """log P from the gate's logit. It stays in logarithms, so a saturated gate leaves it finite."""
    gate = gate.float()
    return torch.logaddexp(F.logsigmoid(gate) + logp, F.logsigmoid(-gate) + attention.clamp(min=_LEAST_COPIED).log())


def mix_all(gate_N1: Tensor, logp_NV: Tensor, copied_NX: Tensor) -> Tensor:
    """Over all ids. Those beyond the vocabulary can only be copied."""
    return mix(gate_N1, F.pad(logp_NV, (0, copied_NX.shape[1] - logp_NV.shape[1]), value=-torch.inf), copied_NX)


class CopyAttention:
    """The last layer's cross-attention in a batch: for each segment, its targets by its keys."""

    def __init__(self, batch: ScoreBatch, tap: Tap) -> None:
        self._batch, self._queries, keys = batch, list(batch.cross.queries), list(batch.cross.keys)
        pairs = zip(tap.q_NHE.split(self._queries), tap.kv[0][batch.memory_rows_M].split(keys), strict=True)
        self._weights = [attention_weights(q_NHE, k_MHE) for q_NHE, k_MHE in pairs]
        tokens_M = torch.cat([texts.tokens_N for texts in (batch.sources, batch.drafts) if texts is not None])
        self._tokens = tokens_M[batch.memory_rows_M].split(keys)

    def on_targets(self) -> Tensor:
        """For each target, the attention on the tokens that equal it."""
        segments = zip(self._weights, self._tokens, self._batch.targets_N.split(self._queries), strict=True)
        return torch.cat([(a_NM * (tokens_M == targets_N[:, None])).sum(1) for a_NM, tokens_M, targets_N in segments])

    def on_ids(self, rows_R: Tensor, size: int) -> Tensor:
        """R x `size`, for some targets in their order."""
        wanted_N = torch.zeros_like(self._batch.targets_N, dtype=torch.bool).index_fill_(0, rows_R, True)
        segments = zip(self._weights, self._tokens, wanted_N.split(self._queries), strict=True)
        return torch.cat([copied(a_NM[own_N], tokens_M, size) for a_NM, tokens_M, own_N in segments])

    def coverage(self) -> Tensor:
        """For each target, how much of its attention goes where that of its text's earlier tokens has gone."""
        lengths, losses = iter(self._batch.inputs.lengths), []
        for rest_NM in self._weights:
            while len(rest_NM):
                length = next(lengths)
                a_TM, rest_NM = rest_NM.split([length, len(rest_NM) - length])
                losses.append(torch.minimum(a_TM, F.pad(a_TM[:-1], (0, 0, 1, 0)).cumsum(0)).sum(1))
        return torch.cat(losses)
