"""Draft, then revise."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.packing import Packed
from segre_dist.data.tokenizer import Tokens
from segre_dist.decode.beam import Hypothesis, beam_search
from segre_dist.decode.cache import AncestryCache, MemoryCache
from segre_dist.decode.frozen import FrozenModel
from segre_dist.decode.settings import Search
from segre_dist.model.layers import within

# The most documents, and the most beams over all of them, in one batch.
_BATCH_LIMITS = {"cpu": (16, 128), "cuda": (32, 512)}


def draft_candidates(
    frozen: FrozenModel, sources: Iterable[Tokens], search: Search, batch_size: int | None = None
) -> Iterator[list[Hypothesis]]:
    """For each source in order, all hypotheses of one search, best first."""
    for batch in _batches(frozen, sources, search, batch_size):
        yield from EncodedBatch(frozen, batch, search).search(range(len(batch)))


def draft_and_revise(
    frozen: FrozenModel, sources: Iterable[Tokens], search: Search, revisions: int, batch_size: int | None = None
) -> Iterator[list[Hypothesis]]:
    """For each source in order, its draft and revisions. A revision that equals its input is the last: the rest would
    be the same."""
    for batch in _batches(frozen, sources, search, batch_size):
        yield from EncodedBatch(frozen, batch, search).versions(revisions)


def _batches(
    frozen: FrozenModel, sources: Iterable[Tokens], search: Search, size: int | None
) -> Iterator[list[Tokens]]:
    documents, beams = _BATCH_LIMITS[frozen.device.type]
    size = size or max(1, min(documents, beams // search.beams))
    remaining = iter(sources)
    while batch := list(islice(remaining, size)):
        yield batch


class EncodedBatch:
    """A batch of documents, encoded once for any number of searches."""

    @torch.inference_mode()
    def __init__(self, frozen: FrozenModel, sources: Sequence[Tokens], search: Search) -> None:
        self._frozen, self._search = frozen, search
        # One document fills a CPU, and its activations stay in the cache. A GPU wants them all at once.
        parts = [[source] for source in sources] if frozen.device.type == "cpu" else [sources]
        packs = [Packed.of(part, frozen.device) for part in parts]
        self._sources = [states for pack in packs for states in frozen.model.encode(pack).split(pack.lengths)]
        self._memory = MemoryCache(frozen.model.decoder, self._sources)
        self._reviser_memory: MemoryCache | None = None

    @torch.inference_mode()
    def search(self, documents: Sequence[int]) -> list[list[Hypothesis]]:
        stepper = _Stepper(self._frozen, self._memory, documents, self._search)
        return beam_search(stepper, len(documents), self._search, self._frozen.pretrained.special)

    def versions(self, revisions: int) -> list[list[Hypothesis]]:
        changing = list(range(len(self._sources)))
        versions = [hypotheses[:1] for hypotheses in self.search(changing)]
        for _ in range(revisions):
            drafts = {document: versions[document][-1].text.tokens for document in changing}
            for document, hypotheses in zip(changing, self.revise(changing, list(drafts.values())), strict=True):
                versions[document].append(hypotheses[0])
            changing = [
                one for one, draft in drafts.items() if not np.array_equal(draft, versions[one][-1].text.tokens)
            ]
            if not changing:
                break
        return versions

    @torch.inference_mode()
    def revise(self, documents: Sequence[int], drafts: Sequence[Tokens]) -> list[list[Hypothesis]]:
        """Searches for revisions of `drafts`, which then stay in those documents' memory."""
        model, packed = self._frozen.model, Packed.of(drafts, self._frozen.device)
        if model.reviser is None:
            states_ND = model.encode(packed)  # which is what an untrained second encoder computes
        else:
            self._reviser_memory = self._reviser_memory or MemoryCache(model.reviser, self._sources)
            self._reviser_memory.select(documents, packed.lengths)
            states_ND = model.reviser(model.encoder_input(packed), within(packed.lengths), self._reviser_memory)
        with_source = self._frozen.pretrained.extras.revision_memory == "source+draft"
        for document, states in zip(documents, states_ND.split(packed.lengths), strict=True):
            self._memory.set_draft(document, states, with_source)
        return self.search(documents)


class _Stepper:
    """The decoder, one token at a time."""

    def __init__(self, frozen: FrozenModel, memory: MemoryCache, documents: Sequence[int], search: Search) -> None:
        self.device, self.vocabulary = frozen.device, frozen.pretrained.config.vocab_size
        self._frozen, self._memory, self._documents, self._search = frozen, memory, documents, search
        self._own = AncestryCache(len(documents) * search.groups, search.beams // search.groups, frozen.device)

    def step(self, tokens_N: Tensor, parents_BGK: Tensor, position: int) -> Tensor:
        model = self._frozen.model
        self._own.advance(parents_BGK.flatten(0, 1))
        self._memory.select(self._documents, [self._search.beams] * len(self._documents))
        x_ND = model.decoder.position(model.embed(tokens_N), tokens_N.new_full((1,), position))
        logits_NV = self._frozen.output_layer(model.decoder(x_ND, self._own, self._memory))
        return logits_NV.log_softmax(1, dtype=torch.float32)

    def keep(self, documents_B: Tensor) -> None:
        groups = self._search.groups
        self._documents = [self._documents[index] for index in documents_B.tolist()]
        self._own.keep((documents_B[:, None] * groups + torch.arange(groups, device=self.device)).flatten())
