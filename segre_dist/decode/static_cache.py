"""The caches of `cache`, for a step that a CUDA graph replays: during a search nothing here moves or changes shape.

The rows of a document that is done are computed too, and ignored.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from segre_dist.decode.cache import StepCache
from segre_dist.model.layers import Stack
from segre_kernels.backend import upload
from segre_kernels.search import beam_attention, span_attention


class StaticCrossCache:
    """A `CrossCache` with all documents end to end, so that one kernel serves them."""

    def __init__(self, stack: Stack, sources: Sequence[Tensor]) -> None:
        states_MD = torch.cat(list(sources))
        self._attentions, self._device = stack.cross_attentions(), states_MD.device
        self._layers = [list(attention.keys_and_values(states_MD)) for attention in self._attentions]
        self._source_lengths = self._lengths = [len(source) for source in sources]

    def set_drafts(self, documents: Sequence[int], states_ND: Tensor, lengths: list[int], with_source: bool) -> None:
        runs = np.split(np.arange(sum(self._lengths) + sum(lengths)), np.cumsum(self._lengths + lengths)[:-1])
        rows, drafts = runs[: len(self._lengths)], runs[len(self._lengths) :]
        for document, draft in zip(documents, drafts, strict=True):
            kept = self._source_lengths[document] if with_source else 0
            rows[document] = np.concatenate([rows[document][:kept], draft])
        self._lengths, rows_M = [len(run) for run in rows], upload(np.concatenate(rows), self._device)
        for layer, attention in enumerate(self._attentions):
            pairs = zip(self._layers[layer], attention.keys_and_values(states_ND), strict=True)
            self._layers[layer] = [torch.cat(pair)[rows_M] for pair in pairs]

    def select(self, documents: Sequence[int], queries: Sequence[int]) -> None:
        def spans(lengths: Sequence[int]) -> np.ndarray:
            return np.stack([np.cumsum(lengths) - lengths, lengths], 1)

        self._spans_B4 = upload(np.hstack([spans(queries), spans(self._lengths)[list(documents)]]), self._device)
        self._most_queries = max(queries)

    def mute(self, done_B: Tensor) -> None:
        """Those documents' keys are no longer read."""
        self._spans_B4[:, 3].masked_fill_(done_B, 0)

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        k_MHE, v_MHE = self._layers[layer]
        return span_attention(q_NHE, k_MHE, v_MHE, self._spans_B4, self._most_queries)


class StaticSelfCache(StepCache):
    """Self-attention keys and values, with a slot for each step and row.

    A table says which row wrote each step of a beam's past. Choosing new beams reorders only the table.
    """

    def __init__(self, rows: int, steps: int, device: torch.device) -> None:
        self._layers: dict[int, Tensor] = {}  # each is 2TNHE
        self._own_N1 = torch.arange(rows, dtype=torch.int32, device=device)[:, None]
        self._ancestors_NT = self._own_N1.repeat(1, steps)

    def advance(self, parents_N: Tensor, position_1: Tensor) -> None:
        """The rows now continue the rows `parents_N`."""
        self._ancestors_NT.copy_(self._ancestors_NT[parents_N]).index_copy_(1, position_1, self._own_N1)
        self._position_1 = position_1

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        if layer not in self._layers:
            self._layers[layer] = q_NHE.new_empty(2, self._ancestors_NT.shape[1], *q_NHE.shape)
        k_NHE, v_NHE = kv
        return beam_attention(
            q_NHE, k_NHE, v_NHE, self._layers[layer], self._ancestors_NT, self._position_1, self._bias_HR
        )
