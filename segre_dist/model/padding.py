"""Pads a micro-batch to one of a few shapes, so that a CUDA graph can replay it. A document of filler comes last."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import TokenScores
from segre_kernels.attention import Lengths

_FINEST = 256  # step between two sizes, in tokens
_RUNS = 32  # the same in texts


def _next(count: int, step: int) -> int:
    """The next multiple that is larger."""
    return count + step - count % step


def padded_batch(requests: Sequence[Request], pretrained: ModelFolder, device: torch.device) -> ScoreBatch:
    positions, first, finest = pretrained.positions, requests[0], min(_FINEST, pretrained.positions // 2)

    def filler(tokens: int, least: int = 1) -> Tokens:
        """Sizes are a sixteenth to an eighth apart."""
        step = min(max(finest, 1 << max(tokens.bit_length() - 4, 0)), positions // 2)
        return np.full(_next(tokens + least - 1, step) - tokens, pretrained.special.eos, np.int32)

    targets = filler(sum(len(text.tokens) for one in requests for text in one.texts), least=2)
    texts = list(map(Text, np.array_split(targets, 2 + len(targets) // finest)))
    # It has the paths of the others, so that the size of the decoder's memory follows from those of the texts.
    drafted = (1 if first.revised else len(texts)) if first.drafted else 0
    draft = None if first.draft is None else filler(sum(len(cast(Tokens, one.draft)) for one in requests))
    last = Request(filler(sum(len(one.source) for one in requests)), texts[:drafted], draft, texts[drafted:])
    batch = ScoreBatch.of([*requests, last], pretrained.special, pretrained.spec.revision_memory, device)
    for lengths in _runs(batch):
        # A bound only sets how many blocks a kernel starts, and those beyond a run end at once.
        is_summaries = lengths is batch.inputs.lengths or (batch.drafts and lengths is batch.drafts.lengths)
        longest = _next(max(lengths), finest) if is_summaries else sum(lengths)
        lengths.widen(_next(len(lengths), _RUNS if lengths is batch.inputs.lengths else 8), longest, device)
    return replace(batch, is_padded=True)


def _runs(batch: ScoreBatch) -> list[Lengths]:
    texts = filter(None, (batch.sources, batch.drafts, batch.inputs))
    return cast(list[Lengths], [*(one.lengths for one in texts), batch.cross.queries, batch.cross.keys])


def inputs_of(batch: ScoreBatch) -> tuple[list[Tensor], tuple[int, ...]]:
    """All tensors that the model reads, and all numbers that a graph would fix."""
    bounds = [lengths.bounds(batch.targets_N.device) for lengths in _runs(batch)]
    tensors = [batch.targets_N, batch.memory_rows_M, *(offsets_S for offsets_S, _ in bounds)]
    for texts in filter(None, (batch.sources, batch.drafts, batch.inputs)):
        tensors += [texts.tokens_N, texts.positions_N]
    return tensors, (*map(len, tensors), *(longest for _, longest in bounds))


def without_padding(scores: TokenScores, batch: ScoreBatch) -> TokenScores:
    """The scores of a padded batch, as those of the same requests' own."""
    targets, source_MD = len(batch.targets_N), scores.frozen_source_MD
    source_MD = None if source_MD is None else source_MD[: len(batch.sources.tokens_N)]
    return TokenScores(scores.logp_N[:targets], scores.mean_logp_N[:targets], frozen_source_MD=source_MD)
