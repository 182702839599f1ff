"""GOLD (Pang and He, 2021): the references' NLL, with each token weighted by an importance and a return."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_dist.config.objectives import GoldConfig
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq, TokenScores
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import ReadWeight, count_parameters, follow
from segre_dist.objectives.mle import Mle

_BASELINE = -10.0  # of GOLD-p's log-probabilities
_HORIZON = 6  # a token and the next five


class Gold(Mle):
    """The starting model gives the rewards, and a stale copy of the trained one gives the importance weights."""

    def __init__(self, config: GoldConfig, pretrained: ModelFolder, read: ReadWeight, device: torch.device) -> None:
        super().__init__(config, pretrained, read, device)
        for name in ("first", "stale"):
            self.add_side_model(name, Seq2Seq, pretrained, read, device)

    @classmethod
    def side_parameters(cls, config: GoldConfig, spec: ModelSpec) -> int:
        return 2 * count_parameters(Seq2Seq, spec)

    @property
    def weights(self) -> dict[str, float]:
        return {"loss_gold": self.config.nll_weight}

    def counts(self, request: Request) -> dict[str, int]:
        return dict.fromkeys(["loss_gold", "loss_nll"], super().counts(request)["loss_nll"])

    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        config = self.config
        with torch.no_grad():
            importance_N = self.side_models["stale"](batch).logp_N.exp().clamp(min=config.importance_floor)
            # After a text's end the probability is 1, so its returns do not depend on what it is batched with.
            p_N = torch.where(batch.chosen_N.bool(), self.side_models["first"](batch).logp_N.exp(), 1.0)
            ahead_NK, text_NK = (
                F.pad(x, (0, _HORIZON - 1), value=-1).unfold(0, _HORIZON, 1) for x in (p_N, batch.inputs.text_N)
            )
            p_NK = torch.where(text_NK == text_NK[:, :1], ahead_NK, 1.0)
            reward_NK = (p_NK + 1e-10).log() - _BASELINE if config.name == "gold_p" else p_NK
            weight_N = importance_N * reward_NK.clamp(min=config.reward_floor).sum(1)
        loss_N = -(weight_N * scores.logp_N).lerp(scores.mean_logp_N, config.label_smoothing)
        return {"loss_gold": batch.sums(loss_N).sum(), **super().sums(requests, batch, scores)}

    def after_update(self, read: ReadWeight, step: int) -> None:
        if step % self.config.sync_every == 0:
            follow(self.side_models["stale"], read, momentum=0.0)
