"""Batches without padding: texts laid end to end, with the indices that say who attends to what."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from segre_dist.config import RevisionMemory
from segre_dist.data.tokenizer import SpecialTokens, Text, Tokens
from segre_kernels.attention import Lengths, Segments
from segre_kernels.backend import upload


def _joined(arrays: Sequence[Any], device: torch.device) -> Tensor:
    return upload(np.concatenate(arrays, dtype=np.int64), device)


@dataclass(frozen=True)
class PackedTexts:
    tokens_N: Tensor
    positions_N: Tensor
    text_N: Tensor  # the text that each token belongs to
    lengths: Lengths

    @classmethod
    def of(cls, texts: Sequence[Tokens], device: torch.device) -> Self:
        lengths = Lengths(map(len, texts))
        return cls(
            _joined(texts, device),
            _joined([np.arange(length) for length in lengths], device),
            _joined([np.arange(len(lengths)).repeat(lengths)], device),
            lengths,
        )

    def sums(self, values_N: Tensor) -> Tensor:
        """The fp32 sum over each text's tokens."""
        zeros = values_N.new_zeros(len(self.lengths), *values_N.shape[1:], dtype=torch.float32)
        return zeros.index_add(0, self.text_N, values_N.float())


@dataclass(frozen=True)
class Request:
    """What to score for one document."""

    source: Tokens
    drafted: Sequence[Text]  # scored given the source
    draft: Tokens | None = None
    revised: Sequence[Text] = ()  # scored as revisions of `draft`
    context: Mapping[str, Any] = field(default_factory=dict)  # what the objective wants back with the scores
    coverage: bool = False  # whether each token's coverage loss is wanted
    distribution: bool = False  # and the whole distribution at each chosen token of the first text

    @property
    def texts(self) -> list[Text]:
        return [*self.drafted, *self.revised]

    @property
    def size(self) -> int:
        """Its tokens, which is what it costs."""
        draft = 0 if self.draft is None else len(self.draft)
        return len(self.source) + draft + sum(len(text.tokens) for text in self.texts)


def chosen_span(text: Text, special: SpecialTokens) -> range:
    """The positions of the tokens that the model chooses. Forced ones count in neither log P nor the length."""
    forced_end = text.cut and text.tokens[-1] == special.eos
    return range(int(special.forced_first is not None), len(text.tokens) - int(forced_end))


def _chosen(text: Text, special: SpecialTokens) -> Tokens:
    chosen, span = np.zeros_like(text.tokens), chosen_span(text, special)
    chosen[span.start : span.stop] = 1
    return chosen


@dataclass(frozen=True)
class ScoreBatch:
    """One micro-batch. Its targets are each request's `texts` in order."""

    sources: PackedTexts
    drafts: PackedTexts | None
    inputs: PackedTexts  # the targets shifted right, after the decoder's start token
    targets_N: Tensor
    chosen_N: Tensor  # 1 for the targets in a `chosen_span`, else 0
    cross: Segments  # one for each (document, memory)
    memory_rows_M: Tensor  # the segments' keys, as rows of the source states followed by the draft states
    coverage: bool
    distribution_R: Tensor | None  # the targets whose whole distribution is wanted
    is_padded: bool = False  # to shapes that other batches have too, for a graph: see padding.py

    @classmethod
    def of(
        cls, requests: Sequence[Request], special: SpecialTokens, memory: RevisionMemory, device: torch.device
    ) -> Self:
        """Either every request has a draft or none has."""
        queries, rows = [], []
        source_at, draft_at = 0, sum(len(request.source) for request in requests)
        for request in requests:
            source = np.arange(len(request.source)) + source_at
            draft = np.arange(0 if request.draft is None else len(request.draft)) + draft_at
            source_at, draft_at = source_at + len(source), draft_at + len(draft)
            revising = draft if memory == "draft" else np.concatenate([source, draft])
            for texts, keys in ((request.drafted, source), (request.revised, revising)):
                if texts:
                    queries.append(sum(len(text.tokens) for text in texts))
                    rows.append(keys)
        targets = [text for request in requests for text in request.texts]
        drafts = [request.draft for request in requests if request.draft is not None]
        starts = np.cumsum([0, *(sum(len(text.tokens) for text in request.texts) for request in requests[:-1])])
        whole = [
            start + np.array(chosen_span(request.drafted[0], special), int)
            for start, request in zip(starts, requests, strict=True)
            if request.distribution
        ]
        return cls(
            sources=PackedTexts.of([request.source for request in requests], device),
            drafts=PackedTexts.of(drafts, device) if drafts else None,
            inputs=PackedTexts.of([np.concatenate(([special.start], text.tokens[:-1])) for text in targets], device),
            targets_N=_joined([text.tokens for text in targets], device),
            chosen_N=_joined([_chosen(text, special) for text in targets], device),
            cross=Segments(Lengths(queries), Lengths(map(len, rows))),
            memory_rows_M=_joined(rows, device),
            coverage=any(request.coverage for request in requests),
            distribution_R=_joined(whole, device) if whole else None,
        )

    def sums(self, values_N: Tensor) -> Tensor:
        """The sum over each target's chosen tokens."""
        return self.inputs.sums(values_N * self.chosen_N)
