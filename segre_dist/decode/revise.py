"""Draft, then revise."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat

import numpy as np
import torch

from segre_dist.config import CandidatesConfig
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.decode.beam import Hypothesis, Stepper, beam_search
from segre_dist.decode.cache import CopyingCrossCache, CrossCache
from segre_dist.decode.drafts import joined
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.mbr import most_agreed
from segre_dist.decode.search import Search
from segre_dist.decode.static_cache import StaticCrossCache
from segre_dist.decode.steppers import GraphStepper, Memory, ShrinkingStepper
from segre_dist.model.batch import PackedTexts, Request, ScoreBatch
from segre_dist.model.layers import within
from segre_kernels.backend import uses_triton

# The most documents, and the most beams over all of them, in one batch.
_BATCH_LIMITS = {"cpu": (32, 256), "cuda": (32, 512)}
# The most beams times max_length, for which a `GraphStepper` reserves its cache: 4 GB for BART-large in bf16.
_CACHED_TOKENS = 512 * 160
_CACHED_STATES = 1 << 20  # the most tokens times width that a CPU encodes at once


def draft_candidates(
    inference: InferenceModel, sources: Iterable[Tokens], search: Search
) -> Iterator[list[Hypothesis]]:
    """For each source in order, all hypotheses of one search, best first."""
    for batch in batches(inference, sources, search):
        yield from EncodedBatch(inference, batch, search).search(range(len(batch)))


def draft_and_revise(
    inference: InferenceModel,
    sources: Iterable[Tokens],
    search: Search,
    drafts: Iterable[Text | None] = (),
) -> Iterator[list[Hypothesis]]:
    """For each source in order, its draft and revisions. A revision that equals its input is the last: the rest would
    be the same. Where `drafts` has another system's text, that is the draft."""
    for batch in batches(inference, zip(sources, chain(drafts, repeat(None)), strict=False), search):
        encoded, given = zip(*batch, strict=True)
        yield from EncodedBatch(inference, encoded, search).versions(given)


def batches[T](inference: InferenceModel, sources: Iterable[T], search: Search) -> Iterator[list[T]]:
    documents, beams = _BATCH_LIMITS[inference.device.type]
    if uses_triton(inference.device):
        beams = min(beams, _CACHED_TOKENS // search.max_length)
    size = search.batch_size or max(1, min(documents, beams // max(search.beams, inference.pretrained.spec.drafts - 1)))
    remaining = iter(sources)
    while batch := list(islice(remaining, size)):
        yield batch


class EncodedBatch:
    """A batch of documents, encoded once for any number of searches."""

    @torch.inference_mode()
    def __init__(self, inference: InferenceModel, sources: Sequence[Tokens], search: Search) -> None:
        self._inference, self._search, self._tokens = inference, search, sources
        # A CPU is fastest while the activations stay in its cache. A GPU wants them all at once.
        cached = max(1, _CACHED_STATES // (inference.pretrained.spec.backbone.d_model * max(map(len, sources))))
        size = cached if inference.device.type == "cpu" else len(sources)
        parts = [sources[start : start + size] for start in range(0, len(sources), size)]
        packs = [PackedTexts.of(part, inference.device) for part in parts]
        self._sources = [states for pack in packs for states in inference.model.encode(pack).split(pack.lengths)]
        self._new_memory = StaticCrossCache if uses_triton(inference.device) else CrossCache
        self._memory: Memory
        if inference.model.pointer is None:
            self._memory = self._new_memory(inference.model.decoder, self._sources)
        else:
            tokens = [tokens_M for pack in packs for tokens_M in pack.tokens_N.split(pack.lengths)]
            self._memory = CopyingCrossCache(inference.model.decoder, self._sources, tokens)
        self._reviser_memory: Memory | None = None

    @torch.inference_mode()
    def search(self, documents: Sequence[int], search: Search | None = None) -> list[list[Hypothesis]]:
        inference, memory, search = self._inference, self._memory, search or self._search
        memory.select(documents, [search.beams] * len(documents))
        kind = GraphStepper if isinstance(memory, StaticCrossCache) else ShrinkingStepper
        stepper: Stepper = kind(inference, memory, len(documents), search)
        return beam_search(stepper, len(documents), search, inference.pretrained.special)

    def versions(self, given: Sequence[Text | None]) -> list[list[Hypothesis]]:
        changing, revisions = list(range(len(self._sources))), self._search.revisions
        undrafted = [document for document in changing if given[document] is None]
        written = iter(self.search(undrafted) if undrafted else ())
        versions = [
            [self._best(next(written)) if draft is None else self._scored(document, draft)]
            for document, draft in enumerate(given)
        ]
        pretrained, others = self._inference.pretrained, self._other_drafts() if revisions else []
        positions = pretrained.positions
        for _ in range(revisions):
            drafts = {document: versions[document][-1].text.tokens for document in changing}
            read = [joined([draft, *others[one]], pretrained.special, positions) for one, draft in drafts.items()]
            for document, hypotheses in zip(changing, self.revise(changing, read), strict=True):
                versions[document].append(self._best(hypotheses))
            changing = [
                one for one, draft in drafts.items() if not np.array_equal(draft, versions[one][-1].text.tokens)
            ]
            if not changing:
                break
        return versions

    def _other_drafts(self) -> list[list[Tokens]]:
        """For each document, what every revision reads beside the last version. No draft may be in the memory yet."""
        if not (count := self._inference.pretrained.spec.drafts - 1):
            return [[] for _ in self._sources]
        found = self.search(range(len(self._sources)), self._search.for_candidates(CandidatesConfig(count=count)))
        return [[one.text.tokens for one in hypotheses] for hypotheses in found]

    def _best(self, hypotheses: Sequence[Hypothesis]) -> Hypothesis:
        if self._search.mbr not in ("beams", "diverse"):
            return hypotheses[0]
        return hypotheses[most_agreed([one.text.tokens for one in hypotheses], self._inference.pretrained.special)]

    @torch.inference_mode()
    def _scored(self, document: int, draft: Text) -> Hypothesis:
        inference = self._inference
        batch = ScoreBatch.of(
            [Request(self._tokens[document], [draft])], inference.pretrained.special, "draft", inference.device
        )
        logprobs = inference.model(batch).logp_N.tolist()
        return Hypothesis(draft, logprobs, sum(logprobs))

    @torch.inference_mode()
    def revise(self, documents: Sequence[int], drafts: Sequence[Tokens]) -> list[list[Hypothesis]]:
        """Searches for revisions of `drafts`, which then stay in those documents' memory."""
        model, packed = self._inference.model, PackedTexts.of(drafts, self._inference.device)
        if model.reviser is None:
            states_ND = model.encode(packed)  # which is what an untrained second encoder computes
        else:
            self._reviser_memory = self._reviser_memory or self._new_memory(model.reviser, self._sources)
            self._reviser_memory.select(documents, packed.lengths)
            states_ND = model.reviser(model.encoder_input(packed), within(packed.lengths), self._reviser_memory)
        with_source = self._inference.pretrained.spec.revision_memory == "source+draft"
        self._memory.set_drafts(documents, states_ND, packed.lengths, with_source)
        if isinstance(self._memory, CopyingCrossCache):
            self._memory.set_draft_tokens(documents, packed.tokens_N.split(packed.lengths), with_source)
        return self.search(documents)
