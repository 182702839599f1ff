"""A batch of documents, encoded once for any number of searches, samples and scores."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import torch

from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.decode.beam import BeamSearch
from segre_dist.decode.cache import CopyingCrossCache, CrossCache
from segre_dist.decode.forced import forced_logprobs
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.sample import Sampling
from segre_dist.decode.search import Search
from segre_dist.decode.static_cache import StaticCrossCache
from segre_dist.decode.steppers import Memory, ShrinkingStepper, StaticStepper, Stepper
from segre_dist.decode.stepping import Hypothesis
from segre_dist.model.batch import PackedTexts
from segre_dist.model.layers import within
from segre_kernels.backend import free_memory, uses_triton

# The most documents, and the most beams over all of them, in one batch. More would be no faster.
_BATCH_LIMITS = {"cpu": (32, 256), "cuda": (256, 2048)}
_CPU_CACHE = 8e9  # the most bytes that sampling reserves there
_CPU_SOURCES = 32 * 1024  # and the most tokens of documents, whose keys and values it holds
_SHARE_OF_FREE = 0.6  # of a GPU's memory. A revision copies the source's keys and values, a layer at a time
_CACHED_STATES = 1 << 20  # the most tokens times width that a CPU encodes at once
_SCORED_TOKENS = {"cpu": 1024, "cuda": 8192}  # at once, each with a whole distribution


def batch_size(inference: InferenceModel, search: Search) -> int:
    """The user's, or as many documents as the device has room for."""
    device, pretrained = inference.device, inference.pretrained
    (documents, most_rows), config = _BATCH_LIMITS[device.type], pretrained.spec.backbone
    samples = search.samples if search.draws_more_samples else 0
    rows = max(search.beams, samples, pretrained.spec.drafts - 1)
    token = 2 * config.decoder_layers * config.d_model * inference.model.shared.element_size()
    own, fitting = rows * search.max_length * token, float(documents)
    if device.type == "cuda":
        source = pretrained.tokenizer.max_source_length * token * (2.5 if search.reads_drafts else 1.5)
        fitting = _SHARE_OF_FREE * free_memory(device) / (own + source + rows * 40 * pretrained.spec.output_size)
    else:
        fitting = min(
            _CPU_SOURCES / pretrained.tokenizer.max_source_length, _CPU_CACHE / own if search.draws_samples else fitting
        )
    return search.batch_size or max(1, min(documents, most_rows // rows, int(fitting)))


def batches[T](inference: InferenceModel, sources: Iterable[T], search: Search) -> Iterator[list[T]]:
    size, remaining = batch_size(inference, search), iter(sources)
    while batch := list(islice(remaining, size)):
        yield batch


class EncodedBatch:
    @torch.inference_mode()
    def __init__(self, inference: InferenceModel, sources: Sequence[Tokens], search: Search) -> None:
        self.inference, self.sources, self._search = inference, sources, search
        # A CPU is fastest while the activations stay in its cache. A GPU wants them all at once.
        cached = max(1, _CACHED_STATES // (inference.pretrained.spec.backbone.d_model * max(map(len, sources))))
        size = cached if inference.device.type == "cpu" else len(sources)
        parts = [sources[start : start + size] for start in range(0, len(sources), size)]
        packs = [PackedTexts.of(part, inference.device) for part in parts]
        self._states = [states for pack in packs for states in inference.model.encode(pack).split(pack.lengths)]
        self._new_memory = StaticCrossCache if uses_triton(inference.device, "search") else CrossCache
        self._memory: Memory
        if inference.model.pointer is None:
            self._memory = self._new_memory(inference.model.decoder, self._states)
        else:
            tokens = [tokens_M for pack in packs for tokens_M in pack.tokens_N.split(pack.lengths)]
            self._memory = CopyingCrossCache(inference.model.decoder, self._states, tokens)
        self._reviser_memory: Memory | None = None

    @torch.inference_mode()
    def search(
        self, documents: Sequence[int], search: Search | None = None, seeds: Sequence[int] = ()
    ) -> list[list[Hypothesis]]:
        """Each document's finished beams, best first, or its samples. `seeds` gives each a seed of its own."""
        if not documents:
            return []
        inference, memory, search = self.inference, self._memory, search or self._search
        count, special = len(documents), inference.pretrained.special
        stepper: Stepper = (
            StaticStepper(inference, memory, documents, search)
            if isinstance(memory, StaticCrossCache)
            else ShrinkingStepper(inference, memory, documents, search)
        )
        if not search.sample:
            return BeamSearch(stepper, count, search, special).run()
        sources = [self.sources[one] for one in documents]
        return Sampling(stepper, sources, seeds or [search.seed] * count, search, special).run()

    @torch.inference_mode()
    def score(self, documents: Sequence[int], texts: Sequence[Sequence[Text]]) -> list[list[Hypothesis]]:
        """Each document's texts with their log-probabilities."""
        tokens = [[text.tokens for text in own] for own in texts]
        most = max((sum(map(len, own)) for own in tokens), default=1)
        size, found = max(1, _SCORED_TOKENS[self.inference.device.type] // most), []
        for at in range(0, len(documents), size):
            found += forced_logprobs(self.inference, self._memory, documents[at : at + size], tokens[at : at + size])
        return [
            [Hypothesis(text, logprobs, sum(logprobs)) for text, logprobs in zip(*pair, strict=True)]
            for pair in zip(texts, found, strict=True)
        ]

    @torch.inference_mode()
    def read(self, documents: Sequence[int], drafts: Sequence[Tokens]) -> None:
        """From now on, those documents' searches and scores are of revisions of `drafts`."""
        model, packed = self.inference.model, PackedTexts.of(drafts, self.inference.device)
        if model.reviser is None:
            states_ND = model.encode(packed)  # which is what an untrained second encoder computes
        else:
            self._reviser_memory = self._reviser_memory or self._new_memory(model.reviser, self._states)
            self._reviser_memory.select(documents, packed.lengths)
            states_ND = model.reviser(model.encoder_input(packed), within(packed.lengths), self._reviser_memory)
        with_source = self.inference.pretrained.spec.revision_memory == "source+draft"
        self._memory.set_drafts(documents, states_ND, packed.lengths, with_source)
        if isinstance(self._memory, CopyingCrossCache):
            self._memory.set_draft_tokens(documents, packed.tokens_N.split(packed.lengths), with_source)
