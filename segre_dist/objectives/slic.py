"""SLiC's four calibration losses (Zhao et al., 2023), held near the starting model by the NLL or by a KL divergence."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from segre_dist.config.objectives import CalibrationConfig
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq, TokenScores
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import ReadWeight, count_parameters
from segre_dist.objectives.base import Example
from segre_dist.objectives.ranking import Ranking, hinge, ordered_pairs


class Slic(Ranking):
    def __init__(
        self, config: CalibrationConfig, pretrained: ModelFolder, read: ReadWeight, device: torch.device
    ) -> None:
        super().__init__(config, pretrained, read, device)
        self._memory, self._has_kl = pretrained.spec.revision_memory, config.regularizer == "kl"
        if self._has_kl:
            self.add_side_model("first", Seq2Seq, pretrained, read, device)

    @classmethod
    def side_parameters(cls, config: CalibrationConfig, spec: ModelSpec) -> int:
        return count_parameters(Seq2Seq, spec) if config.regularizer == "kl" else 0

    @property
    def weights(self) -> dict[str, float]:
        return {"loss_rank": self.config.er_weight, "loss_kl" if self._has_kl else "loss_nll": self.config.nll_weight}

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        return replace(super().request(example, rng), distribution=self._has_kl)

    def counts(self, request: Request) -> dict[str, int]:
        return dict.fromkeys(["loss_nll", "loss_kl"], super().counts(request)["loss_nll"])

    def pool_loss(self, score_BC: Tensor, quality_BC: Tensor, real_BC: Tensor) -> Tensor:
        kind, margin = self.config.slic_loss, self.config.margin
        if kind == "reward":
            return -(score_BC.masked_fill(~real_BC, -torch.inf).softmax(1) * quality_BC).sum(1)
        pairs_BCC, gap_CC = ordered_pairs(real_BC)
        if kind == "list":
            return (hinge(score_BC, margin * gap_CC) * pairs_BCC).sum((1, 2))
        # The paper draws a better and a worse candidate. This is the mean over all such pairs.
        lead_BCC = quality_BC[:, :, None] - quality_BC[:, None]
        pairs_BCC = pairs_BCC & (lead_BCC > 0)
        loss_BCC = hinge(score_BC, margin * lead_BCC if kind == "margin" else margin)
        return (loss_BCC * pairs_BCC).sum((1, 2)) / pairs_BCC.sum((1, 2)).clamp(min=1)

    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        sums = super().sums(requests, batch, scores)
        if scores.logp_RV is not None:
            references = [replace(request, drafted=request.drafted[:1]) for request in requests]
            with torch.no_grad():
                first = self.side_models["first"](
                    ScoreBatch.of(references, self.special, self._memory, scores.logp_N.device)
                )
            sums["loss_kl"] = F.kl_div(scores.logp_RV, first.logp_RV, reduction="sum", log_target=True)
        return sums
