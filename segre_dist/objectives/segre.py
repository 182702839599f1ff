"""SeGRe's loss: expected reward over a pool of candidates (Eq. 8, 10), with the reference's NLL (Eq. 14)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segre_dist.config.objectives import SegreConfig
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.decode.drafts import joined
from segre_dist.decode.mbr import agreement
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Encoders, TokenScores
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import ReadWeight, count_parameters, follow
from segre_dist.objectives.base import Example, Note, Objective
from segre_dist.objectives.mle import nll, nll_count
from segre_dist.objectives.notes import BertScoreF1
from segre_dist.objectives.pools import padded, pool_statistics, sequence_scores
from segre_dist.objectives.rewards import Comparison, RewardBatch, rewards_of
from segre_dist.objectives.synonyms import Synonyms


def _semantic_reward(config: SegreConfig) -> str | None:
    return config.semantic_reward if config.semantic_share else None


class SegreObjective(Objective):
    """In a request, each path's first text is the reference, and one of the two paths also has the candidates."""

    revises = uses_candidates = True

    def __init__(self, config: SegreConfig, pretrained: ModelFolder, read: ReadWeight, device: torch.device) -> None:
        super().__init__(config, pretrained, read, device)
        special_ids = pretrained.tokenizer.stock.all_special_ids
        self._is_word_V = np.isin(np.arange(pretrained.spec.output_size), special_ids, invert=True)
        self._drafts, self._positions = pretrained.spec.drafts, pretrained.positions
        self._momentum = None
        if _semantic_reward(config) == "encoders":
            self._momentum = self.add_side_model("momentum", Encoders, pretrained, read, device)
        self._rewards = rewards_of(config, self._momentum)

    @classmethod
    def side_parameters(cls, config: SegreConfig, spec: ModelSpec) -> int:
        return count_parameters(Encoders, spec) if _semantic_reward(config) == "encoders" else 0

    @classmethod
    def notes(cls, config: SegreConfig) -> dict[str, type[Note]]:
        wanted = (_semantic_reward(config), config.lexical_reward)
        return {note.name: note for note in (BertScoreF1, Synonyms) if note.name in wanted}

    @property
    def weights(self) -> dict[str, float]:
        half = self.config.nll_weight / 2
        return {"loss_er": self.config.er_weight, "loss_nll_draft": half, "loss_nll_revision": half}

    def _draw(self, example: Example, rng: np.random.Generator) -> tuple[list[int], bool]:
        """The previous drafts' places in the pool, and whether candidates are scored as revisions of them."""
        size = len(example.candidates)
        first, revising = int(rng.integers(size)), rng.random() >= self.config.draft_rate
        others = rng.permutation(np.delete(range(size), first)).tolist() if self._drafts > 1 else []
        return [first, *others][: self._drafts], revising

    def _joined(self, example: Example, places: Sequence[int]) -> Tokens:
        return joined([example.candidates[place].tokens for place in places], self.special, self._positions)

    def draft_to_revise(self, example: Example, rng: np.random.Generator) -> Text | None:
        places, revising = self._draw(example, rng)
        return Text(self._joined(example, places)) if revising else None

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        notes: dict[str, Any] = dict(example.notes)
        pool, scored = example.candidates, list(range(len(example.candidates)))
        if example.draft is None:
            places, revising = self._draw(example, rng)
            draft, notes["previous"] = self._joined(example, places), pool[places[0]].tokens
            # Beside several drafts, a text that is none of them is too unlikely to get any weight.
            scored = places if revising and len(places) > 1 else scored
        else:  # the candidates are real revisions of it, and its notes stand after theirs
            places, revising, draft = [len(pool)], True, example.draft.tokens
        if (f1_C := notes.get("bertscore")) is not None:
            notes["bertscore"] = f1_C[scored] - (f1_C[places[0]] if revising else 0)
        if self.config.agreement_weight:
            notes["agreement"] = agreement([text.tokens for text in pool], self.special)[scored].astype(np.float32)
        alone, with_pool = [example.reference], [example.reference, *(pool[place] for place in scored)]
        drafted, revised = (alone, with_pool) if revising else (with_pool, alone)
        return Request(example.source, drafted, draft, revised, notes)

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
        texts = replace(texts, sources=batch.sources, source_MD=scores.frozen_source_MD)
        rewards_BC = {f"reward_{name}": by_document(reward(texts)) for name, (_, reward) in self._rewards.items()}
        weighted = [weight * rewards_BC[f"reward_{name}"] for name, (weight, _) in self._rewards.items()]
        reward_BC, (to_reference_T, to_draft_T) = torch.stack(weighted).sum(0), texts.distances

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
    """Of several drafts, the first that was drawn is the one to improve on."""
    reference, *drafted = (text.tokens for text in request.drafted)
    if drafted:
        return Comparison(reference, None, drafted, request.context)
    revised = [text.tokens for text in request.revised[1:]]
    return Comparison(reference, request.context.get("previous", request.draft), revised, request.context)
