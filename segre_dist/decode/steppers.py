"""The decoder one token at a time, as search and sampling want it. All run `InferenceModel.next_logprobs`."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from segre_dist.decode.cache import CrossCache, ForkingCache, SelfCache
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.decode.static_cache import StaticCrossCache, StaticSelfCache
from segre_kernels.graph import replayable

Memory = CrossCache | StaticCrossCache


class ShrinkingStepper:
    """Computes no row that it need not, which is what counts on a CPU."""

    def __init__(self, inference: InferenceModel, memory: Memory, documents: int, search: Search) -> None:
        self.device, self.vocabulary = inference.device, inference.pretrained.spec.output_size
        self._inference, self._memory, self._groups = inference, memory, search.groups
        self._own = SelfCache(documents * search.groups, search.beams // search.groups, inference.device)

    def step(self, tokens_N: Tensor, parents_BGK: Tensor, position: int) -> Tensor:
        self._own.advance(parents_BGK.flatten(0, 1))
        return self._inference.next_logprobs(tokens_N, tokens_N.new_full((1,), position), self._own, self._memory)

    def keep(self, documents_B: Tensor) -> None:
        groups = self._groups
        self._memory.keep(documents_B)
        self._own.keep((documents_B[:, None] * groups + torch.arange(groups, device=self.device)).flatten())


class ForkingStepper:
    """The same for samples."""

    def __init__(self, inference: InferenceModel, memory: Memory, documents: Sequence[int], search: Search) -> None:
        self.device, self.vocabulary = inference.device, inference.pretrained.spec.output_size
        self._inference, self._memory, self._documents = inference, memory, documents
        self._own = ForkingCache(len(documents) * search.beams, search.max_length - 1, self.device)
        self._rows_BK = torch.zeros(len(documents), search.beams, dtype=torch.long, device=self.device)

    def step_some(self, tokens_BK: Tensor, parents_BK: Tensor, position: int, wanted_BK: Tensor) -> Tensor:
        parents = self._rows_BK.gather(1, parents_BK)[wanted_BK].tolist()
        self._rows_BK[wanted_BK] = self._own.advance(parents, position)
        self._memory.select(self._documents, wanted_BK.sum(1).tolist())
        position_1 = tokens_BK.new_full((1,), position)
        return self._inference.next_logprobs(tokens_BK[wanted_BK], position_1, self._own, self._memory)

    def keep(self, documents_B: Tensor) -> None:
        self._documents = [self._documents[index] for index in documents_B.tolist()]
        self._rows_BK = self._rows_BK[documents_B]


class GraphStepper:
    """Keeps every shape and address for a whole search, so that a step is one launch on a GPU."""

    def __init__(self, inference: InferenceModel, memory: Memory, documents: int, search: Search) -> None:
        self.device, self.vocabulary = inference.device, inference.pretrained.spec.output_size
        rows = documents * search.beams
        self._memory, self._own = memory, StaticSelfCache(rows, search.max_length - 1, self.device)
        self._tokens_N = torch.zeros(rows, dtype=torch.long, device=self.device)
        self._rows_BGK = torch.arange(rows, device=self.device).view(documents, search.groups, -1)
        self._last_rows_BGK = self._rows_BGK  # where each beam was at the last step
        step = partial(inference.next_logprobs, self._tokens_N, self._own.position_1, self._own, memory)
        self._step = replayable(step, self.device)

    def step(self, tokens_N: Tensor, parents_BGK: Tensor, position: int) -> Tensor:
        self._own.advance(self._last_rows_BGK.gather(2, parents_BGK).flatten(), position)
        self._last_rows_BGK = self._rows_BGK[: len(parents_BGK)]
        self._tokens_N[: len(tokens_N)] = tokens_N
        return self._step()[: len(tokens_N)]

    def step_some(self, tokens_BK: Tensor, parents_BK: Tensor, position: int, wanted_BK: Tensor) -> Tensor:
        return self.step(tokens_BK.flatten(), parents_BK[:, None], position)[wanted_BK.flatten()]

    def keep(self, documents_B: Tensor) -> None:
        self._memory.keep(documents_B)
        self._last_rows_BGK = self._last_rows_BGK[documents_B]
