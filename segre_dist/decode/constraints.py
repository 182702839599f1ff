"""Which tokens a beam may take next."""

from typing import NamedTuple

import torch
from torch import Tensor

from segre_dist.data.tokenizer import SpecialTokens
from segre_dist.decode.settings import Search


class Shortlist(NamedTuple):
    """The best W next tokens of each of N beams."""

    tokens_NW: Tensor
    gain_NW: Tensor  # what each adds to the beam's score; -inf if it is not allowed
    logp_NW: Tensor  # the model's own log-probability, which differs from the gain for a forced token
    forced: bool


def shortlist(logp_NV: Tensor, tokens_NT: Tensor, width: int, search: Search, special: SpecialTokens) -> Shortlist:
    """`tokens_NT` is each beam so far, from the start token. Overwrites `logp_NV`."""
    length = tokens_NT.shape[1]
    forced = special.forced_first if length == 1 else None
    if search.is_at_limit(length) and special.forced_last is not None:
        forced = special.forced_last
    if forced is not None:
        gain_NW = logp_NV.new_full((len(logp_NV), width), -torch.inf)
        tokens_NW = torch.full_like(gain_NW, special.pad, dtype=torch.long)
        tokens_NW[:, 0], gain_NW[:, 0] = forced, 0.0
        return Shortlist(tokens_NW, gain_NW, logp_NV.gather(1, tokens_NW), forced=True)

    if 0 < search.no_repeat_ngram <= length:
        grams_NGT = tokens_NT.unfold(1, search.no_repeat_ngram, 1)
        tail_N1T = tokens_NT[:, None, length - search.no_repeat_ngram + 1 :]
        repeats_NG = (grams_NGT[:, :, :-1] == tail_N1T).all(2)
        logp_NV.scatter_add_(1, grams_NGT[:, :, -1], torch.where(repeats_NG, -torch.inf, 0.0))
    if length < search.min_length:
        logp_NV[:, special.eos] = -torch.inf
    if special.unknown is not None:  # the likeliest word of all, and a model would write little else
        logp_NV[:, special.unknown] = -torch.inf
    gain_NW, tokens_NW = logp_NV.topk(width)
    return Shortlist(tokens_NW, gain_NW, gain_NW, forced=False)
