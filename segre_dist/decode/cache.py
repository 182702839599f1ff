"""Keys and values during search. Each cache is an `Attend`, and none is copied when beams are reordered."""

from collections.abc import Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_dist.model import pointer
from segre_dist.model.layers import Stack
from segre_kernels.attention import ancestry_attention, by_distance, row_attention, shared_attention

_GROWTH = 16  # slots by which the self-attention cache grows at least


class CrossCache:
    """A stack's cross-attention keys and values, with one block for each document.

    A source is projected once and serves every beam and every revision.
    """

    def __init__(self, stack: Stack, sources: Sequence[Tensor]) -> None:
        self._attentions = stack.cross_attentions()
        self._source_lengths = [len(source) for source in sources]
        self._blocks = [self._project(source) for source in sources]  # for each document and layer, 2HSE
        self._documents: Sequence[int] = []
        self._queries: Sequence[int] = []

    def _project(self, states_MD: Tensor) -> list[Tensor]:
        return [
            torch.stack([x_MHE.transpose(0, 1) for x_MHE in attention.keys_and_values(states_MD)])
            for attention in self._attentions
        ]

    def set_drafts(self, documents: Sequence[int], states_ND: Tensor, lengths: list[int], with_source: bool) -> None:
        """From now on each document's queries attend to its draft, after the source or alone."""
        for document, states_MD in zip(documents, states_ND.split(lengths), strict=True):
            kept = self._source_lengths[document] if with_source else 0
            pairs = zip(self._blocks[document], self._project(states_MD), strict=True)
            self._blocks[document] = [torch.cat([old[:, :, :kept], draft], 2) for old, draft in pairs]

    def select(self, documents: Sequence[int], queries: Sequence[int]) -> None:
        """Says whose queries come next, and how many each has."""
        self._documents, self._queries = documents, queries

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        return shared_attention(q_NHE, self._queries, [self._blocks[document][layer] for document in self._documents])


class CopyingCrossCache(CrossCache):
    """For a pointer. It also knows the token of each key, and what the last layer asked."""

    def __init__(self, stack: Stack, sources: Sequence[Tensor], tokens: Sequence[Tensor]) -> None:
        super().__init__(stack, sources)
        self._source_tokens, self._tokens = tokens, list(tokens)

    def set_draft_tokens(self, documents: Sequence[int], drafts: Sequence[Tensor], with_source: bool) -> None:
        for document, draft in zip(documents, drafts, strict=True):
            self._tokens[document] = torch.cat([self._source_tokens[document], draft]) if with_source else draft

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        self._last_q_NHE = q_NHE
        return super().__call__(layer, q_NHE, kv, dropout)

    def copied(self, size: int) -> Tensor:
        """N x `size`: the attention of the last queries on each id."""
        parts = []
        for document, q_NHE in zip(self._documents, self._last_q_NHE.split(list(self._queries)), strict=True):
            weights_NM = pointer.attention_weights(q_NHE, self._blocks[document][-1][0].transpose(0, 1))
            parts.append(pointer.copied(weights_NM, self._tokens[document], size))
        return torch.cat(parts)


class StepCache:
    """Self-attention for one new token of each row."""

    _bias_HR: Tensor | None = None

    def with_bias(self, bias_HR: Tensor) -> Self:
        self._bias_HR = bias_HR
        return self


class SelfCache(StepCache):
    """Self-attention keys and values for B groups of K beams.

    A group's beams share one set of slots, and a mask says which slots hold each beam's past. Choosing new beams
    reorders only the mask. Attention ignores the order of keys, so a slot that no beam descends from is used again,
    and a group needs little more than one slot for each step.
    """

    def __init__(self, groups: int, beams: int, device: torch.device) -> None:
        self._layers: dict[int, Tensor] = {}  # each is 2BHSE
        self._ancestors_BKS = torch.zeros(groups, beams, 0, dtype=torch.bool, device=device)
        self._slots_BK = torch.zeros(groups, beams, dtype=torch.long, device=device)
        self._age_BS = torch.zeros(groups, 0, dtype=torch.long, device=device)  # the steps since a slot was written

    def advance(self, parents_BK: Tensor) -> None:
        """Beam k now continues beam `parents_BK[b, k]`, and gets a slot for its newest token."""
        _, beams, slots = self._ancestors_BKS.shape
        ancestors_BKS = self._ancestors_BKS.take_along_dim(parents_BK[:, :, None], 1)
        if ancestors_BKS.any(1).sum(1).max() + beams > slots:
            ancestors_BKS = F.pad(ancestors_BKS, (0, max(_GROWTH, beams, slots // 4)))
        self._slots_BK = ancestors_BKS.any(1).byte().argsort(stable=True)[:, :beams]  # the first free ones
        self._ancestors_BKS = ancestors_BKS.scatter_(2, self._slots_BK[:, :, None], True)
        self._age_BS = F.pad(self._age_BS + 1, (0, ancestors_BKS.shape[2] - slots)).scatter_(1, self._slots_BK, 0)

    def keep(self, groups_B: Tensor) -> None:
        self._ancestors_BKS, self._age_BS = self._ancestors_BKS[groups_B], self._age_BS[groups_B]
        for layer, cache in self._layers.items():
            self._layers[layer] = cache.index_select(1, groups_B)

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        groups, beams, slots = self._ancestors_BKS.shape
        heads, width = q_NHE.shape[1:]
        cache = self._layers[layer] if layer in self._layers else q_NHE.new_zeros(2, groups, heads, 0, width)
        if cache.shape[3] < slots:
            # Zeros, because a masked slot still takes part in the matmul and must not hold a NaN.
            cache = self._layers[layer] = F.pad(cache, (0, 0, 0, slots - cache.shape[3]))
        group_B1 = torch.arange(groups, device=q_NHE.device)[:, None]
        for cache_BHSE, x_NHE in zip(cache, kv, strict=True):
            cache_BHSE[group_B1, :, self._slots_BK] = x_NHE.view(groups, beams, heads, width)
        bias_BHS = None if self._bias_HR is None else by_distance(self._bias_HR, -self._age_BS).transpose(0, 1)
        q_BKHE = q_NHE.view(groups, beams, heads, width)
        return ancestry_attention(q_BKHE, cache, self._ancestors_BKS, bias_BHS).flatten(0, 1)


class ForkingCache(StepCache):
    """Self-attention keys and values for samples, which soon share nothing. The live ones fill the first rows."""

    def __init__(self, rows: int, steps: int, device: torch.device) -> None:
        self._layers: dict[int, Tensor] = {}  # each is 2NHTE
        self._rows, self._steps, self._device = rows, steps, device

    def advance(self, parents: list[int], position: int) -> Tensor:
        """Gives each query a row that holds the past of its parent's row, which is that row itself where possible."""
        heirs = {parent: query for query, parent in enumerate(parents) if parent < len(parents)}
        free = (row for row in range(len(parents)) if row not in heirs)
        rows = [parent if heirs.get(parent) == query else next(free) for query, parent in enumerate(parents)]
        for row, parent in zip(rows, parents, strict=True):
            for cache in self._layers.values() if row != parent else ():
                cache[:, row, :, :position] = cache[:, parent, :, :position]
        self._rows_R, self._position = torch.tensor(rows, device=self._device), position
        return self._rows_R

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        live, heads, width = q_NHE.shape
        if layer not in self._layers:
            self._layers[layer] = q_NHE.new_empty(2, self._rows, heads, self._steps, width)
        cache = self._layers[layer][:, :live, :, : self._position + 1]
        cache[:, self._rows_R, :, -1] = torch.stack(list(kv))
        return row_attention(q_NHE[self._rows_R.argsort()], cache, self._bias_HR)[self._rows_R]
