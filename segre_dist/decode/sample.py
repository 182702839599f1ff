"""Ancestral sampling with temperature, top-p and epsilon, which apply in the order of `transformers`.

Samples that are the same so far share one row of the model. Shapes: B documents, K samples of each, R such rows.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import SpecialTokens, Text, Tokens
from segre_dist.decode.beam import Hypothesis
from segre_dist.decode.search import Search, Shortlist, shortlist
from segre_dist.decode.steppers import ForkingStepper, GraphStepper
from segre_dist.model.batch import chosen_span
from segre_kernels.backend import upload


def sample(
    model: ForkingStepper | GraphStepper,
    sources: Sequence[Tokens],
    seeds: Sequence[int],
    search: Search,
    special: SpecialTokens,
) -> list[list[Hypothesis]]:
    """For each document, `search.beams` samples. The k-th follows from k, the seed and the source alone."""
    device, shape = model.device, (len(sources), search.beams)
    generators = (np.random.default_rng([seed, *one.tolist()]) for seed, one in zip(seeds, sources, strict=True))
    uniform_BKT = upload(
        np.stack([x.random((search.beams, search.max_length), np.float32) for x in generators]), device
    )
    tokens_BKT = torch.full((*shape, search.max_length), special.start, device=device)
    logp_BKT, own_K = torch.zeros_like(uniform_BKT), torch.arange(search.beams, device=device)
    # A sample's leader is the first one with the same tokens, and its length is 0 until it ends.
    length_BK = parents_BK = leader_BK = torch.zeros(shape, dtype=torch.long, device=device)
    active_B, results = torch.arange(len(sources), device=device), dict[int, list[Hypothesis]]()
    is_narrow = search.epsilon > 0 and search.top_p == 1
    width = min(math.ceil(1 / search.epsilon), model.vocabulary) if is_narrow else model.vocabulary

    for length in range(1, search.max_length):
        wanted_BK = (leader_BK == own_K) & (length_BK == 0)
        logp_RV = model.step_some(tokens_BKT[..., length - 1], parents_BK, length - 1, wanted_BK)
        options = shortlist(logp_RV, tokens_BKT[wanted_BK][:, :length], width, search, special)
        row_BK = (wanted_BK.flatten().cumsum(0).view_as(wanted_BK) - 1).gather(1, leader_BK).clamp(min=0)
        mass_BKW = _weights(options, logp_RV, search).cumsum(1)[row_BK]
        place_BK = (mass_BKW < uniform_BKT[..., length, None] * mass_BKW[..., -1:]).sum(2)
        token_BK = tokens_BKT[..., length] = options.tokens_NW[row_BK, place_BK]
        logp_BKT[..., length] = options.logp_NW[row_BK, place_BK]

        ends_BK = (length_BK == 0) & ((token_BK == special.eos) | search.is_at_limit(length))
        length_BK = length_BK.masked_fill(ends_BK, length)
        same_BKK = (leader_BK[..., None] == leader_BK[:, None]) & (token_BK[..., None] == token_BK[:, None])
        parents_BK, leader_BK = leader_BK, same_BKK.byte().argmax(2)
        if (leaving_B := (length_BK > 0).all(1)).any():
            ended = (x[leaving_B].tolist() for x in (active_B, length_BK, tokens_BKT, logp_BKT))
            for document, *rows in zip(*ended, strict=True):
                results[document] = [_hypothesis(search, special, *row) for row in zip(*rows, strict=True)]
            if not len(staying := (~leaving_B).nonzero()[:, 0]):
                break
            state = (active_B, uniform_BKT, tokens_BKT, logp_BKT, length_BK, parents_BK, leader_BK)
            active_B, uniform_BKT, tokens_BKT, logp_BKT, length_BK, parents_BK, leader_BK = (x[staying] for x in state)
            model.keep(staying)
    return [results[document] for document in range(len(sources))]


def _weights(options: Shortlist, allowed_RV: Tensor, search: Search) -> Tensor:
    """In proportion to each option's probability. The likeliest always stays."""
    if options.forced:
        return options.gain_NW.exp()
    total_R1 = (allowed_RV if search.temperature == 1 else allowed_RV / search.temperature).logsumexp(1, True)
    p_RW = (options.gain_NW / search.temperature - total_R1).exp()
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
