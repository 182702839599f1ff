"""How much a candidate gains over the previous draft, in meaning (Eq. 5, 6, 11-13) and in words (Eq. 7)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from segre_dist.config.objectives import SegreConfig
from segre_dist.data.tokenizer import Tokens
from segre_dist.metrics.own import look_up
from segre_dist.model.batch import PackedTexts
from segre_dist.model.seq2seq import Encoders
from segre_dist.objectives.base import Values
from segre_kernels.backend import upload
from segre_kernels.overlap import Texts, edit_distance, overlap


@dataclass(frozen=True)
class Comparison:
    """One document's candidates, with what they are measured against."""

    reference: Tokens
    draft: Tokens | None  # None on the drafting path, where there is nothing to improve on
    candidates: Sequence[Tokens]
    notes: Mapping[str, Values] = field(default_factory=dict)


@dataclass(frozen=True)
class RewardBatch:
    """The distinct texts of each document. A draft is usually one of the candidates, and candidates can repeat."""

    texts: PackedTexts
    words: Texts  # the same without their special tokens
    tokens_per_document: list[int]
    reference_T: Tensor  # the index of each text's reference
    draft_T: Tensor  # and of its draft, or -1
    candidates_C: Tensor  # the index of each candidate, document by document
    comparisons: Sequence[Comparison]
    is_word_V: NDArray[np.bool_]
    sources: PackedTexts | None = None
    source_MD: Tensor | None = None  # their states, if the first encoder is frozen

    @classmethod
    def of(cls, comparisons: Sequence[Comparison], is_word_V: NDArray[np.bool_], device: torch.device) -> Self:
        texts: list[Tokens] = []
        tokens, references, drafts, candidates = [], [], [], []
        for one in comparisons:
            own = [one.reference, *one.candidates, *([] if one.draft is None else [one.draft])]
            distinct = {text.tobytes(): text for text in own}
            index = {key: len(texts) + offset for offset, key in enumerate(distinct)}
            texts += distinct.values()
            tokens.append(sum(map(len, distinct.values())))
            references += [index[one.reference.tobytes()]] * len(distinct)
            drafts += [-1 if one.draft is None else index[one.draft.tobytes()]] * len(distinct)
            candidates += [index[text.tobytes()] for text in one.candidates]
        reference_T, draft_T, candidates_C = (upload(np.array(x), device) for x in (references, drafts, candidates))
        words = Texts.of([text[is_word_V[text]] for text in texts], device)
        return cls(
            PackedTexts.of(texts, device), words, tokens, reference_T, draft_T, candidates_C, comparisons, is_word_V
        )

    def gain(self, quality_T: Tensor) -> Tensor:
        """Each candidate's quality less its draft's. No draft has quality 0."""
        return (quality_T - torch.where(self.draft_T >= 0, quality_T[self.draft_T], 0.0))[self.candidates_C]

    def noted(self, name: str) -> Tensor:
        """A note that has a number for each candidate."""
        return upload(np.concatenate([one.notes[name] for one in self.comparisons]), self.draft_T.device)

    @cached_property
    def distances(self) -> Tensor:
        """2 x T: each text's edit distance to its reference and to its draft, over the longer one's length."""
        others_2T, length_T = torch.stack([self.reference_T, self.draft_T]), self.words.lengths()
        return edit_distance(self.words, others_2T) / torch.maximum(length_T[:-1], length_T[others_2T]).clamp(min=1)


type Reward = Callable[[RewardBatch], Tensor]  # a number for each candidate


def new_tokens(batch: RewardBatch) -> Tensor:
    """Eq. 7: the share of the reference's token set that the candidate has and the draft lacks."""
    counts = overlap(batch.words, batch.reference_T, batch.draft_T)
    return (counts.new_T / counts.distinct_T[batch.reference_T].clamp(min=1))[batch.candidates_C]


def rouge1(batch: RewardBatch) -> Tensor:
    """The gain in ROUGE-1 F1 over token ids. Unlike Eq. 7, it charges for length."""
    counts = overlap(batch.words, batch.reference_T, batch.draft_T)
    return batch.gain(2 * counts.hits_T / (counts.length_T + counts.length_T[batch.reference_T]).clamp(min=1))


def synonyms(batch: RewardBatch) -> Tensor:
    """Eq. 7, where a synonym of a reference word counts as one of them. The share is still of the reference's own."""
    widened = [
        replace(one, reference=np.concatenate([one.reference, one.notes["synonyms"].astype(np.int32)]))
        for one in batch.comparisons
    ]
    wide = RewardBatch.of(widened, batch.is_word_V, batch.draft_T.device)
    new_C = overlap(wide.words, wide.reference_T, wide.draft_T).new_T[wide.candidates_C]
    distinct_T = overlap(batch.words, batch.reference_T, batch.draft_T).distinct_T
    return new_C / distinct_T[batch.reference_T[batch.candidates_C]].clamp(min=1)


LEXICAL_REWARDS = {"new_tokens": new_tokens, "rouge1": rouge1, "synonyms": synonyms}


@torch.no_grad()
def semantic(momentum: Encoders, batch: RewardBatch) -> Tensor:
    """The gain in nearness to the reference, among the momentum encoders' mean states."""
    texts, sources = batch.texts, cast(PackedTexts, batch.sources)
    states_ND = momentum.relate(sources, texts, batch.tokens_per_document, batch.source_MD)
    mean_TD = texts.sums(states_ND) / texts.sums(torch.ones_like(texts.tokens_N))[:, None]
    return batch.gain(-torch.linalg.vector_norm(mean_TD - mean_TD[batch.reference_T], dim=1))


def rewards_of(config: SegreConfig, momentum: Encoders | None) -> dict[str, tuple[float, Reward]]:
    """Each one's weight and function, by its name in the log. The lexical one is logged at any weight."""
    lexical = look_up("objective.lexical_reward", config.lexical_reward, LEXICAL_REWARDS)
    others: dict[str, tuple[float, Reward]] = {
        "semantic": (
            config.semantic_share,
            partial(semantic, momentum) if momentum else lambda x: x.noted("bertscore"),
        ),
        "edit": (config.edit_weight, lambda batch: batch.gain(1 - batch.distances[0])),
        "agreement": (config.agreement_weight, lambda batch: batch.noted("agreement")),
        "texts": (float(bool(config.rewards)), lambda batch: batch.noted("texts")),
    }
    return {"lexical": (1 - config.semantic_share, lexical)} | {name: one for name, one in others.items() if one[0]}
