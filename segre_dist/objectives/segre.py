"""SeGRe's loss: expected reward over a pool of candidates (Eq. 8, 10), with the reference's NLL (Eq. 14)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from segre_dist.config import ObjectiveConfig
from segre_dist.data.packing import Request, ScoreBatch
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.segre import Encoders, TokenScores
from segre_dist.model.weights import ReadWeight, build
from segre_dist.objectives.base import Example, Objective
from segre_dist.objectives.mle import nll, nll_count
from segre_dist.objectives.rewards import LEXICAL_REWARDS, Comparison, RewardBatch, semantic


class Segre(Objective):
    """In a request, each path's first text is the reference, and one of the two paths also has the candidates."""

    revises = True

    def __init__(self, config: ObjectiveConfig, pretrained: Pretrained, read: ReadWeight, device: torch.device) -> None:
        super().__init__(config, pretrained, read, device)
        special_ids = pretrained.stock_tokenizer.all_special_ids
        self._is_word_V = np.isin(np.arange(pretrained.config.vocab_size), special_ids, invert=True)
        self._momentum = None
        if config.semantic_share > 0:
            self._momentum = build(Encoders, pretrained.config, True, read, device).eval().requires_grad_(False)
            self.side_models["momentum"] = self._momentum

    @property
    def weights(self) -> dict[str, float]:
        half = self.config.nll_weight / 2
        return {"loss_er": self.config.er_weight, "loss_nll_draft": half, "loss_nll_revision": half}

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        draft = example.candidates[int(rng.integers(len(example.candidates)))].tokens
        alone, with_pool = [example.reference], [example.reference, *example.candidates]
        if rng.random() < self.config.draft_rate:
            return Request(example.source, with_pool, draft, alone)
        return Request(example.source, alone, draft, with_pool)

    def counts(self, request: Request) -> dict[str, int]:
        count = nll_count(request.drafted[0], self.special, self.config)
        revising = {"distance_to_draft": 1} if len(request.revised) > 1 else {}
        return {"loss_nll_draft": count, "loss_nll_revision": count, **revising}

    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        config = self.config
        paths = [len(texts) for request in requests for texts in (request.drafted, request.revised)]
        comparisons = [comparison(request) for request in requests]
        nll_draft, nll_revision = (
            torch.stack([path[0] for path in nll(batch, scores, config).split(paths)]).view(-1, 2).sum(0)
        )

        def by_document(values_C: Tensor, padding: float = 0.0) -> Tensor:
            pools = values_C.split([len(one.candidates) for one in comparisons])
            return pad_sequence(list(pools), batch_first=True, padding_value=padding)

        length_T = batch.inputs.sums(batch.chosen_N).clamp(min=1)
        score_T = config.scale * batch.sums(scores.logp_N) / length_T**config.alpha
        score_C = torch.cat([path[1:] for path in score_T.split(paths)])
        weight_BC = by_document(score_C, -torch.inf).softmax(1)

        texts = RewardBatch.of(comparisons, self._is_word_V, score_C.device)
        rewards_BC = {"reward_lexical": by_document(LEXICAL_REWARDS[config.lexical_reward](texts))}
        reward_BC = rewards_BC["reward_lexical"]
        if self._momentum is not None:
            rewards_BC["reward_semantic"] = by_document(semantic(texts, batch.sources, self._momentum))
            reward_BC = reward_BC.lerp(rewards_BC["reward_semantic"], config.semantic_share)
        to_reference_T, to_draft_T = texts.distances()
        if config.edit_weight:
            rewards_BC["reward_edit"] = by_document(texts.gain(1 - to_reference_T))
            reward_BC = reward_BC + config.edit_weight * rewards_BC["reward_edit"]

        with torch.no_grad():
            logged_BC = rewards_BC | {
                "distance_to_reference": by_document(to_reference_T[texts.candidates_C]),
                "distance_to_draft": by_document((to_draft_T * (texts.draft_T >= 0))[texts.candidates_C]),
            }
            statistics = {name: (weight_BC * values_BC).sum() for name, values_BC in logged_BC.items()}
            statistics |= _pool_statistics(by_document(score_C, torch.nan), weight_BC, reward_BC)
        return {
            "loss_er": -(weight_BC * reward_BC).sum(),
            "loss_nll_draft": nll_draft,
            "loss_nll_revision": nll_revision,
            **statistics,
        }

    def after_update(self, read: ReadWeight) -> None:
        """Eq. 12."""
        for name, average in self._momentum.state_dict().items() if self._momentum is not None else ():
            average.lerp_(read(name), 1 - self.config.momentum)


def comparison(request: Request) -> Comparison:
    reference, *drafted = (text.tokens for text in request.drafted)
    if drafted:
        return Comparison(reference, None, drafted)
    return Comparison(reference, request.draft, [text.tokens for text in request.revised[1:]])


def _pool_statistics(score_BC: Tensor, weight_BC: Tensor, reward_BC: Tensor) -> dict[str, Tensor]:
    """Signs of whether the model is learning to rank. `score_BC` is NaN where a pool has no candidate."""
    pairs_BCC = (score_BC[:, :, None] - score_BC[:, None]) * (reward_BC[:, :, None] - reward_BC[:, None])
    order_BCC = pairs_BCC.nan_to_num(0.0).sign()
    return {
        "weight_entropy": torch.special.entr(weight_BC).sum(),
        "score_spread": (score_BC - score_BC.nanmean(1, keepdim=True)).square().nanmean(1).sqrt().sum(),
        # Agreeing less disagreeing pairs, over the pairs without a tie: 1 if scores rank as rewards do.
        "rank_correlation": (order_BCC.sum((1, 2)) / order_BCC.abs().sum((1, 2)).clamp(min=1)).sum(),
    }
