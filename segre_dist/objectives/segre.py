"""SeGRe's loss: expected reward over a pool of candidates (Eq. 8, 10), with the reference's NLL (Eq. 14)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segre_dist.config import Reviser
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
from segre_dist.objectives.brio import ranking_loss
from segre_dist.objectives.edit_pool import Edits, from_note
from segre_dist.objectives.mle import nll, nll_count
from segre_dist.objectives.notes import BertScoreF1, TextRewards
from segre_dist.objectives.pools import padded, pool_statistics, sequence_scores
from segre_dist.objectives.rewards import Comparison, RewardBatch, rewards_of
from segre_dist.objectives.synonyms import Synonyms


def _semantic_reward(config: SegreConfig) -> str | None:
    return config.semantic_reward if config.semantic_share else None


class SegreObjective(Objective):
    """In a request, each path's first text is the reference, and the rest are its pool, if it has one."""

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
    def second_encoder_job(cls, config: SegreConfig) -> Reviser:
        return "edit" if config.revision_pool == "edits" else "generate"

    @classmethod
    def notes(cls, config: SegreConfig) -> dict[str, type[Note]]:
        wanted = (_semantic_reward(config), config.lexical_reward, config.revision_pool, config.rewards and "texts")
        return {note.name: note for note in (BertScoreF1, Synonyms, Edits, TextRewards) if note.name in wanted}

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
        return Text(self._joined(example, places)) if revising and self.config.revision_pool == "candidates" else None

    def request(self, example: Example, rng: np.random.Generator) -> Request:
        notes: dict[str, Any] = dict(example.notes)
        pool, scored = example.candidates, list(range(len(example.candidates)))
        if self.config.revision_pool == "edits":
            edited = [example.reference, pool[0], *from_note(notes["edits"])]
            return Request(example.source, [example.reference, *pool], pool[0].tokens, edited, notes)
        if example.draft is None:
            places, revising = self._draw(example, rng)
            draft, notes["previous"] = self._joined(example, places), pool[places[0]].tokens
            # Beside several drafts, a text that is none of them is too unlikely to get any weight.
            scored = places if revising and len(places) > 1 else scored
        else:  # the candidates are real revisions of it, and its notes stand after theirs
            places, revising, draft = [len(pool)], True, example.draft.tokens
        for name in notes.keys() & {"bertscore", "texts"}:
            notes[name] = notes[name][scored] - (notes[name][places[0]] if revising else 0)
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
        comparisons = [one for request in requests for one in comparisons_of(request)]
        pools = len(comparisons) // len(requests)
        nll_draft, nll_revision = (
            torch.stack([path[0] for path in nll(batch, scores, config).split(paths)]).view(-1, 2).sum(0)
        )

        def by_document(values_C: Tensor, padding: float = 0.0) -> Tensor:
            return padded(values_C, [len(one.candidates) for one in comparisons], padding)

        score_C = torch.cat([path[1:] for path in sequence_scores(batch, scores, config).split(paths)])
        score_BC = by_document(score_C, -torch.inf)
        weight_BC = score_BC.softmax(1)

        texts = RewardBatch.of(comparisons, self._is_word_V, score_C.device)
        tokens = np.reshape(texts.tokens_per_document, (-1, pools)).sum(1).tolist()
        texts = replace(texts, tokens_per_document=tokens, sources=batch.sources, source_MD=scores.frozen_source_MD)
        rewards_BC = {f"reward_{name}": by_document(reward(texts)) for name, (_, reward) in self._rewards.items()}
        weighted = [weight * rewards_BC[f"reward_{name}"] for name, (weight, _) in self._rewards.items()]
        reward_BC, (to_reference_T, to_draft_T) = torch.stack(weighted).sum(0), texts.distances

        with torch.no_grad():
            logged_BC = rewards_BC | {"distance_to_reference": by_document(to_reference_T[texts.candidates_C])}
            to_draft_BC = by_document((to_draft_T * (texts.draft_T >= 0))[texts.candidates_C])
            statistics = {name: (weight_BC * values_BC).sum() for name, values_BC in logged_BC.items()}
            statistics["weight_entropy"] = torch.special.entr(weight_BC).sum()
            statistics |= pool_statistics(by_document(score_C, torch.nan), reward_BC)
        return {
            "loss_er": self.pool_loss(score_BC, reward_BC),
            "loss_nll_draft": nll_draft,
            "loss_nll_revision": nll_revision,
            "distance_to_draft": (weight_BC.detach() * to_draft_BC).sum(),
            **{name: total / pools for name, total in statistics.items()},
        }

    def pool_loss(self, score_BC: Tensor, reward_BC: Tensor) -> Tensor:
        """Summed over the pools. The score is -inf where a smaller one is filled up."""
        return -(score_BC.softmax(1) * reward_BC).sum()

    def after_update(self, read: ReadWeight, step: int) -> None:
        if self._momentum is not None:
            follow(self._momentum, read, self.config.momentum)  # Eq. 12


class SegreRanking(SegreObjective):
    """BRIO's ranking loss in place of the expected reward, with each pool in the order of SeGRe's reward."""

    def pool_loss(self, score_BC: Tensor, reward_BC: Tensor) -> Tensor:
        real_BC = ~score_BC.isneginf()  # a pool's own candidates stay in front, so this holds after sorting too
        order_BC = reward_BC.masked_fill(~real_BC, -torch.inf).argsort(dim=1, descending=True, stable=True)
        return ranking_loss(score_BC.masked_fill(~real_BC, 0).gather(1, order_BC), real_BC, self.config.margin).sum()


def comparisons_of(request: Request) -> list[Comparison]:
    """One for each path that has a pool. Of several drafts, the first that was drawn is the one to improve on."""
    (reference, *drafted), (_, *revised) = ([text.tokens for text in x] for x in (request.drafted, request.revised))
    paths = [(None, drafted), (request.context.get("previous", request.draft), revised)]
    return [Comparison(reference, draft, pool, request.context) for draft, pool in paths if pool]
