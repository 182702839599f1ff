"""SeGRe's loss: expected reward over a pool of candidates (Eq. 8, 10), with the reference's NLL (Eq. 14)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from transformers import BartConfig

from segre_dist.config import ObjectiveConfig
from segre_dist.data.packing import Request, ScoreBatch
from segre_dist.data.tokenizer import Text
from segre_dist.model.architecture import output_size
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.segre import Encoders, TokenScores
from segre_dist.model.weights import ReadWeight, count_parameters, follow
from segre_dist.objectives.base import Example, Note, Objective, look_up
from segre_dist.objectives.mle import nll, nll_count
from segre_dist.objectives.notes import BertScoreF1
from segre_dist.objectives.pools import padded, pool_statistics, sequence_scores
from segre_dist.objectives.rewards import LEXICAL_REWARDS, Comparison, RewardBatch, semantic
from segre_dist.objectives.synonyms import Synonyms
from segre_kernels.backend import upload


def _semantic_reward(config: ObjectiveConfig) -> str | None:
    return config.semantic_reward if config.semantic_share else None


class Segre(Objective):
    """In a request, each path's first text is the reference, and one of the two paths also has the candidates."""

    revises = uses_candidates = True

    def __init__(self, config: ObjectiveConfig, pretrained: Pretrained, read: ReadWeight, device: torch.device) -> None:
        super().__init__(config, pretrained, read, device)
        special_ids = pretrained.stock_tokenizer.all_special_ids
        self._is_word_V = np.isin(np.arange(output_size(pretrained.config)), special_ids, invert=True)
        self._lexical = look_up("objective.lexical_reward", config.lexical_reward, LEXICAL_REWARDS)
        self._momentum = None
        if _semantic_reward(config) == "encoders":
            self._momentum = self.add_side_model("momentum", Encoders, pretrained, read, device)

    @classmethod
    def side_parameters(cls, config: ObjectiveConfig, shape: BartConfig) -> int:
        return count_parameters(Encoders, shape, True) if _semantic_reward(config) == "encoders" else 0

    @classmethod
    def notes(cls, config: ObjectiveConfig) -> dict[str, type[Note]]:
        wanted = (_semantic_reward(config), config.lexical_reward)
        return {note.name: note for note in (BertScoreF1, Synonyms) if note.name in wanted}

    @property
    def weights(self) -> dict[str, float]:
        half = self.config.nll_weight / 2
        return {"loss_er": self.config.er_weight, "loss_nll_draft": half, "loss_nll_revision": half}

    def _draw(self, example: Example, rng: np.random.Generator) -> tuple[int, bool]:
        """The previous draft's place in the pool, and whether the candidates are scored as revisions of it."""
        if example.draft is not None:  # it stands after them
            return len(example.candidates), True
        return int(rng.integers(len(example.candidates))), rng.random() >= self.config.draft_rate

    def draft_to_revise(self, example: Example, rng: np.random.Generator) -> Text | None:
        place, revising = self._draw(example, rng)
        return example.candidates[place] if revising else None

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        (place, revising), notes = self._draw(example, rng), dict(example.notes)
        if (f1_C := notes.get("bertscore")) is not None:
            notes["bertscore"] = f1_C[: len(example.candidates)] - (f1_C[place] if revising else 0)
        alone, with_pool = [example.reference], [example.reference, *example.candidates]
        drafted, revised = (alone, with_pool) if revising else (with_pool, alone)
        return Request(example.source, drafted, (example.draft or example.candidates[place]).tokens, revised, notes)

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
            return padded(values_C, [len(one.candidates) for one in comparisons], padding)

        score_C = torch.cat([path[1:] for path in sequence_scores(batch, scores, config).split(paths)])
        weight_BC = by_document(score_C, -torch.inf).softmax(1)

        texts = RewardBatch.of(comparisons, self._is_word_V, score_C.device)
        rewards_BC = {"reward_lexical": by_document(self._lexical(texts))}
        reward_BC = rewards_BC["reward_lexical"]
        if self._momentum is not None:
            gain_C = semantic(texts, batch.sources, self._momentum, scores.frozen_source_MD)
            rewards_BC["reward_semantic"] = by_document(gain_C)
        elif config.semantic_share:
            noted_C = np.concatenate([request.notes["bertscore"] for request in requests])
            rewards_BC["reward_semantic"] = by_document(upload(noted_C, score_C.device))
        if config.semantic_share:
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
            statistics["weight_entropy"] = torch.special.entr(weight_BC).sum()
            statistics |= pool_statistics(by_document(score_C, torch.nan), reward_BC)
        return {
            "loss_er": -(weight_BC * reward_BC).sum(),
            "loss_nll_draft": nll_draft,
            "loss_nll_revision": nll_revision,
            **statistics,
        }

    def after_update(self, read: ReadWeight, step: int) -> None:
        if self._momentum is not None:
            follow(self._momentum, read, self.config.momentum)  # Eq. 12


def comparison(request: Request) -> Comparison:
    reference, *drafted = (text.tokens for text in request.drafted)
    if drafted:
        return Comparison(reference, None, drafted, request.notes)
    return Comparison(reference, request.draft, [text.tokens for text in request.revised[1:]], request.notes)
