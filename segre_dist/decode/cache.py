"""Keys and values during search. Both caches are an `Attend`, and neither is copied when beams are reordered."""

from collections.abc import Sequence
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_dist.model.layers import Layer, Stack
from segre_kernels.attention import ancestry_attention, span_attention

_GROWTH = 32  # slots by which the self-attention cache grows at least


class MemoryCache:
    """A stack's cross-attention keys and values: for each document its source, then room for a draft.

    A source is projected once and serves every beam and every revision.
    """

    def __init__(self, stack: Stack, sources: Sequence[Tensor], room: int) -> None:
        self._attentions = [layer.encoder_attn for layer in stack.modules() if isinstance(layer, Layer)]
        self._starts = [0, *accumulate(len(source) + room for source in sources)]
        heads, width = stack.config.decoder_attention_heads, stack.config.d_model
        self._cache_L2HSE = sources[0].new_empty(len(stack.layers), 2, heads, self._starts[-1], width // heads)
        self._source_spans = [self._write(start, source) for start, source in zip(self._starts, sources, strict=False)]
        self._spans = list(self._source_spans)
        self._queries: Sequence[int] = []
        self._selected: Sequence[slice] = []

    def _write(self, start: int, states_MD: Tensor) -> slice:
        span = slice(start, start + len(states_MD))
        for attention, cache_2HSE in zip(self._attentions, self._cache_L2HSE, strict=True):
            for cache_HSE, x_MHE in zip(cache_2HSE, attention.keys_and_values(states_MD), strict=True):
                cache_HSE[:, span] = x_MHE.transpose(0, 1)
        return span

    def set_draft(self, document: int, states_MD: Tensor, with_source: bool) -> None:
        """From now on the document's queries attend to this draft, after the source or alone."""
        source = self._source_spans[document]
        draft = self._write(source.stop, states_MD)
        self._spans[document] = slice(source.start, draft.stop) if with_source else draft

    def select(self, documents: Sequence[int], queries: Sequence[int]) -> None:
        """Says whose queries come next, and how many each has."""
        self._queries, self._selected = queries, [self._spans[document] for document in documents]

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        k_HSE, v_HSE = self._cache_L2HSE[layer]
        return span_attention(q_NHE, k_HSE, v_HSE, self._queries, self._selected)


class AncestryCache:
    """Self-attention keys and values for B groups of K beams.

    A group's beams share one set of slots, and a mask says which slots hold each beam's past. Choosing new beams
    reorders only the mask. Attention ignores the order of keys, so a slot that no beam descends from is used again,
    and a group needs little more than one slot for each step.
    """

    def __init__(self, groups: int, beams: int, device: torch.device) -> None:
        self._layers: dict[int, Tensor] = {}  # each is 2BHSE
        self._ancestors_BKS = torch.zeros(groups, beams, 0, dtype=torch.bool, device=device)
        self._slots_BK = torch.zeros(groups, beams, dtype=torch.long, device=device)

    def advance(self, parents_BK: Tensor) -> None:
        """Beam k now continues beam `parents_BK[b, k]`, and gets a slot for its newest token."""
        beams = parents_BK.shape[1]
        ancestors_BKS = F.pad(self._ancestors_BKS.take_along_dim(parents_BK[:, :, None], 1), (0, beams))
        self._slots_BK = ancestors_BKS.any(1).argsort(stable=True)[:, :beams]  # the first free ones
        ancestors_BKS.scatter_(2, self._slots_BK[:, :, None], True)
        self._ancestors_BKS = ancestors_BKS[:, :, : max(self._ancestors_BKS.shape[2], int(self._slots_BK.max()) + 1)]

    def keep(self, groups_B: Tensor) -> None:
        self._ancestors_BKS = self._ancestors_BKS[groups_B]
        for layer, cache in self._layers.items():
            self._layers[layer] = cache[:, groups_B]

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        groups, beams, used = self._ancestors_BKS.shape
        heads, width = q_NHE.shape[1:]
        cache = self._layers.get(layer)
        if cache is None:
            cache = q_NHE.new_zeros(2, groups, heads, 0, width)
        if cache.shape[3] < used:
            # Zeros, because a masked slot still takes part in the product and must not hold a NaN.
            cache = self._layers[layer] = F.pad(cache, (0, 0, 0, max(_GROWTH, used // 2, used - cache.shape[3])))
        group_B1 = torch.arange(groups, device=q_NHE.device)[:, None]
        for cache_BHSE, x_NHE in zip(cache, kv, strict=True):
            cache_BHSE[group_B1, :, self._slots_BK] = x_NHE.view(groups, beams, heads, width)
        k_BHSE, v_BHSE = cache[:, :, :, :used]
        return ancestry_attention(q_NHE.view(groups, beams, heads, width), k_BHSE, v_BHSE, self._ancestors_BKS).flatten(
            0, 1
        )
