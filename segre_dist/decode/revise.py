"""Draft, then revise."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch

from segre_dist.data.packing import Packed
from segre_dist.data.tokenizer import Tokens
from segre_dist.decode.beam import Hypothesis, Stepper, beam_search
from segre_dist.decode.cache import MemoryCache
from segre_dist.decode.fixed_cache import PackedMemory
from segre_dist.decode.frozen import FrozenModel
from segre_dist.decode.settings import Search
from segre_dist.decode.steppers import GraphStepper, Memory, ShrinkingStepper
from segre_dist.model.layers import within
from segre_kernels.backend import uses_triton

# The most documents, and the most beams over all of them, in one batch.
_BATCH_LIMITS = {"cpu": (16, 128), "cuda": (32, 512)}
# The most beams times max_length, for which a `GraphStepper` reserves its cache: 4 GB for BART-large in bf16.
_CACHED_TOKENS = 512 * 160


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
    if uses_triton(frozen.device):
        beams = min(beams, _CACHED_TOKENS // search.max_length)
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
        self._new_memory = PackedMemory if uses_triton(frozen.device) else MemoryCache
        self._memory: Memory = self._new_memory(frozen.model.decoder, self._sources)
        self._reviser_memory: Memory | None = None

    @torch.inference_mode()
    def search(self, documents: Sequence[int]) -> list[list[Hypothesis]]:
        frozen, memory, search = self._frozen, self._memory, self._search
        memory.select(documents, [search.beams] * len(documents))
        kind = GraphStepper if isinstance(memory, PackedMemory) else ShrinkingStepper
        stepper: Stepper = kind(frozen, memory, len(documents), search)
        return beam_search(stepper, len(documents), search, frozen.pretrained.special)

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
            self._reviser_memory = self._reviser_memory or self._new_memory(model.reviser, self._sources)
            self._reviser_memory.select(documents, packed.lengths)
            states_ND = model.reviser(model.encoder_input(packed), within(packed.lengths), self._reviser_memory)
        with_source = self._frozen.pretrained.extras.revision_memory == "source+draft"
        self._memory.set_drafts(documents, states_ND, packed.lengths, with_source)
        return self.search(documents)
