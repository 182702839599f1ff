"""Ancestral sampling with temperature, top-k, top-p and epsilon, which apply in the order of `transformers`.

Shapes: B documents, K samples of each, and R rows that the model computes for them.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import SpecialTokens, Text, Tokens
from segre_dist.decode.rules import Rules, Shortlist
from segre_dist.decode.search import Search
from segre_dist.decode.steppers import Stepper
from segre_dist.decode.stepping import Decoding, Hypothesis
from segre_dist.model.batch import chosen_span
from segre_kernels.backend import upload


class Sampling(Decoding):
    """It gives `search.beams` samples of each document. The k-th follows from k, the seed and the source alone."""

    def __init__(
        self, model: Stepper, sources: Sequence[Tokens], seeds: Sequence[int], search: Search, special: SpecialTokens
    ) -> None:
        super().__init__(model, search)
        generators = (np.random.default_rng([seed, *one.tolist()]) for seed, one in zip(seeds, sources, strict=True))
        drawn = np.stack([one.random((search.beams, search.max_length), np.float32) for one in generators])
        uniform_BKT, self._special = upload(drawn, model.device), special
        tokens_BKT = torch.full_like(uniform_BKT, special.start, dtype=torch.long)
        length_BK = torch.zeros_like(tokens_BKT[..., 0])  # until a sample ends
        self.state = [length_BK, tokens_BKT, torch.zeros_like(uniform_BKT), uniform_BKT]
        is_narrow = search.epsilon > 0 and search.top_p == 1
        width = min(math.ceil(1 / search.epsilon), model.vocabulary) if is_narrow else model.vocabulary
        width = min(search.top_k, model.vocabulary) or width
        self._rules = Rules(search, special, width, model.device)

    def _step(self, seen: int) -> Tensor:
        (length_BK, tokens_BKT, logp_BKT, uniform_BKT), length_1 = self.state, self._length_1
        live_BK, position_1 = length_BK == 0, length_1 - 1
        last_BK = tokens_BKT.index_select(2, position_1)[..., 0]
        logits_RV, row_N, sample_R = self._model.step_samples(last_BK, live_BK, position_1)
        options = self._rules.shortlist(logits_RV, tokens_BKT.flatten(0, 1)[sample_R, :seen], length_1)
        mass_NW = _weights(options, self._search).cumsum(1)[row_N]
        place_N = (mass_NW < uniform_BKT.index_select(2, length_1).view(-1, 1) * mass_NW[:, -1:]).sum(1)
        token_BK, logp_BK = (x[row_N, place_N].view_as(live_BK) for x in (options.tokens_NW, options.logp_NW))
        tokens_BKT.index_copy_(2, length_1, token_BK[..., None])
        logp_BKT.index_copy_(2, length_1, logp_BK[..., None])
        ends_BK = live_BK & ((token_BK == self._special.eos) | (length_1 == self._search.max_length - 1))
        return length_BK.add_(ends_BK * length_1).all(1)

    def _results(self, state: list[Tensor]) -> list[list[Hypothesis]]:
        documents = zip(*(x.tolist() for x in state[:3]), strict=True)
        return [[_hypothesis(self._search, self._special, *x) for x in zip(*own, strict=True)] for own in documents]


def _weights(options: Shortlist, search: Search) -> Tensor:
    """In proportion to each option's probability. The likeliest always stays."""
    allowed_RV = options.gain_NW if search.top_k else options.gain_NV
    total_R1 = (allowed_RV if search.temperature == 1 else allowed_RV / search.temperature).logsumexp(1, True)
    p_RW = (options.gain_NW / search.temperature - total_R1).where(options.free_1, options.gain_NW).exp()
    if search.top_p < 1:
        p_RW = p_RW * (p_RW.cumsum(1) - p_RW < search.top_p)
        p_RW = p_RW / p_RW.sum(1, True)
    return p_RW * (p_RW >= p_RW[:, :1].clamp(max=search.epsilon))


def _hypothesis(
    search: Search, special: SpecialTokens, length: int, tokens: list[int], logprobs: list[float]
) -> Hypothesis:
    text = Text(np.array(tokens[1 : length + 1], np.int32), search.is_at_limit(length))
    logprobs = logprobs[1 : length + 1]
    if math.isnan(sum(logprobs)):
        raise FloatingPointError("A sample has no finite score. The weights may hold NaN or infinity.")
    total = sum(logprobs[place] for place in chosen_span(text, special))
    return Hypothesis(text, logprobs, total / length**search.length_penalty)
