"""The decoder one token at a time, as search and sampling want it. All run `InferenceModel.next_logits`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from segre_dist.decode.cache import CrossCache, ForkingCache, SelfCache
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.decode.static_cache import StaticCrossCache, StaticSelfCache

Memory = CrossCache | StaticCrossCache


class ShrinkingStepper:
    """Computes no row that it need not, which is what counts on a CPU."""

    def __init__(self, inference: InferenceModel, memory: CrossCache, documents: Sequence[int], search: Search) -> None:
        self.device, self.vocabulary = inference.device, inference.pretrained.spec.output_size
        self._inference, self._memory, self._documents, self._search = inference, memory, documents, search
        self._beams = SelfCache(len(documents) * search.groups, search.beams // search.groups, self.device)
        self._samples = ForkingCache(len(documents) * search.beams, search.max_length - 1, self.device)
        self._rows = [[document] * search.beams for document in range(len(documents))]  # of each sample's past

    def step_beams(self, tokens_N: Tensor, parents_BGK: Tensor, position_1: Tensor) -> Tensor:
        """The logits (N x V) after each beam has taken over its parent's past and added its token."""
        self._beams.advance(parents_BGK.flatten(0, 1))
        self._memory.select(self._documents, [self._search.beams] * len(self._documents))
        return self._inference.next_logits(tokens_N, position_1, self._beams, self._memory)

    def step_samples(self, tokens_BK: Tensor, live_BK: Tensor, position_1: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """R x V logits, each sample's row in them, and a sample for each row. Equal ones share a row."""
        queries: dict[tuple[int, int], tuple[int, int]] = {}  # by parent row and token: its place, and its first sample
        places, counts = list[int](), list[int]()
        for own in zip(self._rows, tokens_BK.tolist(), live_BK.tolist(), strict=True):
            before = len(queries)
            for row, token, is_live in zip(*own, strict=True):
                places.append(queries.setdefault((row, token), (len(queries), len(places)))[0] if is_live else 0)
            counts.append(len(queries) - before)
        place_N, first_R = (torch.tensor(x, device=self.device) for x in (places, [at for _, at in queries.values()]))
        rows_R = self._samples.advance([row for row, _ in queries], int(position_1))
        self._rows = rows_R[place_N].view_as(tokens_BK).tolist()
        self._memory.select(self._documents, counts)
        tokens_R = tokens_BK.flatten()[first_R]
        return self._inference.next_logits(tokens_R, position_1, self._samples, self._memory), place_N, first_R

    def keep(self, documents_B: Tensor) -> None:
        """Drops the other documents from the batch."""
        groups, staying = self._search.groups, documents_B.tolist()
        self._documents, self._rows = [self._documents[x] for x in staying], [self._rows[x] for x in staying]
        self._beams.keep((documents_B[:, None] * groups + torch.arange(groups, device=self.device)).flatten())


class StaticStepper:
    """The same with every shape and address kept for a whole search, so that a graph can replay a step."""

    def __init__(
        self, inference: InferenceModel, memory: StaticCrossCache, documents: Sequence[int], search: Search
    ) -> None:
        self.device, self.vocabulary = inference.device, inference.pretrained.spec.output_size
        self._inference, self._memory = inference, memory
        self._rows_N = torch.arange(len(documents) * search.beams, device=self.device)
        self._own = StaticSelfCache(len(self._rows_N), search.max_length - 1, self.device)
        memory.select(documents, [search.beams] * len(documents))

    def step_beams(self, tokens_N: Tensor, parents_BGK: Tensor, position_1: Tensor) -> Tensor:
        self._own.advance(self._rows_N.view_as(parents_BGK).gather(2, parents_BGK).flatten(), position_1)
        return self._inference.next_logits(tokens_N, position_1, self._own, self._memory)

    def step_samples(self, tokens_BK: Tensor, live_BK: Tensor, position_1: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        self._own.advance(self._rows_N, position_1)
        logits_NV = self._inference.next_logits(tokens_BK.flatten(), position_1, self._own, self._memory)
        return logits_NV, self._rows_N, self._rows_N

    def mute(self, done_B: Tensor) -> None:
        self._memory.mute(done_B)


Stepper = ShrinkingStepper | StaticStepper
