"""Which tokens a beam or a sample may take next, and what each adds to its score."""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import SpecialTokens
from segre_dist.decode.search import Search
from segre_kernels.backend import upload


class Shortlist(NamedTuple):
    """The best W next tokens of each of N beams."""

    tokens_NW: Tensor
    gain_NW: Tensor  # what each adds to the beam's score; -inf if it is not allowed
    logp_NW: Tensor  # the model's own log-probability, which differs from the gain for a forced or a repeated token
    free_1: Tensor  # False where the token is forced
    gain_NV: Tensor  # of all tokens, where it is free


class Rules:
    """Looks the length up on the device, so that a graph can replay any step."""

    def __init__(self, search: Search, special: SpecialTokens, width: int, device: torch.device) -> None:
        self._search, self._special, self._width = search, special, width
        forced_T = np.full(search.max_length, -1)
        for length, token in ((1, special.forced_first), (search.max_length - 1, special.forced_last)):
            forced_T[length] = forced_T[length] if token is None else token
        self._forced_T, self._place_T = upload(forced_T, device), torch.arange(search.max_length, device=device)
        self._first_W = torch.arange(width, device=device) == 0
        self._only_W = torch.where(self._first_W, 0.0, -torch.inf)
        words = sorted((one for one in search.bad_words if one != (special.eos,)), key=len)
        self._bad_words = [upload(np.array(list(alike)), device) for _, alike in groupby(words, len)]
        # The unknown word is the likeliest of all, and a model would write little else.
        never = [*search.suppressed, *[special.unknown] * (special.unknown is not None)]
        bans = [
            ([special.eos], self._place_T < search.min_length),
            (never, self._place_T >= 0),
            (search.suppressed_first, self._place_T == 1 + (special.forced_first is not None)),
        ]
        self._bans = [(upload(np.array(x), device), torch.where(when_T, -torch.inf, 0.0)) for x, when_T in bans if x]

    def shortlist(self, logits_NV: Tensor, tokens_NT: Tensor, length_1: Tensor) -> Shortlist:
        """Each beam so far is the first `length_1` of `tokens_NT`, from the start token."""
        gain_NV, forced_1 = logits_NV.log_softmax(1, dtype=torch.float32), self._forced_T[length_1]
        free_1, forced_N1 = forced_1 < 0, gain_NV.index_select(1, forced_1.clamp(min=0))
        total_N1 = None
        if self._search.repetition_penalty != 1:
            total_N1 = logits_NV.amax(1, True).float() - gain_NV.amax(1, True)
            self._penalise(
                gain_NV, total_N1, tokens_NT.where(self._place_T[: tokens_NT.shape[1]] < length_1, tokens_NT[:, :1])
            )
        self._forbid(gain_NV, tokens_NT, length_1)
        gain_NW, tokens_NW = gain_NV.topk(self._width)
        logp_NW = gain_NW if total_N1 is None else logits_NV.gather(1, tokens_NW).float() - total_N1
        tokens_NW = tokens_NW.where(free_1, forced_1.where(self._first_W, self._special.pad))
        return Shortlist(
            tokens_NW, gain_NW.where(free_1, self._only_W), logp_NW.where(free_1, forced_N1), free_1, gain_NV
        )

    def _penalise(self, gain_NV: Tensor, total_N1: Tensor, seen_NT: Tensor) -> None:
        """`transformers` applies it to log-probabilities in beam search, and else to logits."""
        search = self._search
        shift_N1 = total_N1 * (search.sample or search.beams == 1)
        score_NT = gain_NV.gather(1, seen_NT) + shift_N1
        penalised_NT = (score_NT * search.repetition_penalty).where(score_NT < 0, score_NT / search.repetition_penalty)
        gain_NV.scatter_(1, seen_NT, penalised_NT - shift_N1)

    def _forbid(self, gain_NV: Tensor, tokens_NT: Tensor, length_1: Tensor) -> None:
        def ban_after(grams_NGT: Tensor, counts_G: Tensor) -> None:
            """The last token of each n-gram whose others end the beam."""
            size = grams_NGT.shape[2]
            tail_NT = tokens_NT.index_select(1, (length_1 - size + self._place_T[1:size]).clamp(min=0))
            follows_NG = (grams_NGT[..., :-1] == tail_NT[:, None]).all(2) & counts_G
            gain_NV.scatter_add_(1, grams_NGT[..., -1], torch.where(follows_NG, -torch.inf, 0.0))

        if 0 < (size := self._search.no_repeat_ngram) <= tokens_NT.shape[1]:
            grams_NGT = tokens_NT.unfold(1, size, 1)
            ban_after(grams_NGT, self._place_T[: grams_NGT.shape[1]] <= length_1 - size)
        for words_GT in (one for one in self._bad_words if one.shape[1] <= len(self._place_T)):
            ban_after(words_GT.expand(len(gain_NV), -1, -1), length_1 >= words_GT.shape[1] - 1)
        for tokens_K, gain_T in self._bans:
            gain_NV.index_add_(1, tokens_K, gain_T[length_1].expand(len(gain_NV), len(tokens_K)))
