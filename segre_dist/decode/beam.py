"""Batched beam search and diverse beam search. Plain search is the case of one group.

It gives the tokens of `generate` in transformers 5, and with several groups those of transformers 4.x.
Shapes: B documents, G groups, K beams in a group, J = 2K continuations of a group, T tokens.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import SpecialTokens, Text
from segre_dist.decode.rules import Rules, Shortlist
from segre_dist.decode.search import Search
from segre_dist.decode.steppers import Stepper
from segre_dist.decode.stepping import Decoding, Hypothesis
from segre_kernels.backend import upload

_UNBORN = -1e9  # the score of a group's other beams at the start, when all are the same text


class _Beams(NamedTuple):
    score_BGK: Tensor
    length_BGK: Tensor  # tokens after the start token
    tokens_BGKT: Tensor
    logp_BGKT: Tensor

    def take(self, index_BGK: Tensor) -> Self:
        return type(self)(*(x.take_along_dim(index_BGK if x.dim() == 3 else index_BGK[..., None], 2) for x in self))


class _Moves(NamedTuple):
    """Continuations, best first."""

    score_BGJ: Tensor
    parent_BGJ: Tensor
    token_BGJ: Tensor
    logp_BGJ: Tensor


class BeamSearch(Decoding):
    """It gives each document's finished hypotheses, best first."""

    def __init__(self, model: Stepper, documents: int, search: Search, special: SpecialTokens) -> None:
        super().__init__(model, search)
        device, beams = model.device, search.beams // search.groups
        shape, self._special = (documents, search.groups, beams), special
        finished = _Beams(
            torch.full(shape, -torch.inf, device=device),
            torch.zeros(shape, dtype=torch.long, device=device),
            torch.full((*shape, search.max_length), special.start, device=device),
            torch.zeros(*shape, search.max_length, device=device),
        )
        self._rank_J = torch.arange(2 * beams, device=device)
        live = finished._replace(score_BGK=torch.where(self._rank_J[:beams] == 0, 0.0, _UNBORN).expand(shape))
        done_BG = torch.zeros(shape[:2], dtype=torch.bool, device=device)
        self.state = [x.clone() for x in (*finished, *live, self._rank_J[:beams].expand(shape), done_BG)]
        # Earlier groups penalise only as many tokens as they have beams, so a beam's best J are among so many.
        self._rules = Rules(search, special, min(search.beams + beams, model.vocabulary), device)
        lengths = np.arange(search.max_length).clip(1)
        self._divisor_T = upload((lengths ** float(search.length_penalty)).astype(np.float32), device)

    def _step(self, seen: int) -> Tensor:
        search, special, length_1 = self._search, self._special, self._length_1
        finished, live, (parents_BGK, done_BG) = _Beams(*self.state[:4]), _Beams(*self.state[4:8]), self.state[8:]
        last_1, divisor_1, position_1 = length_1 == search.max_length - 1, self._divisor_T[length_1], length_1 - 1
        tokens_NT = live.tokens_BGKT.flatten(0, 2)[:, :seen]
        logits_NV = self._model.step_beams(tokens_NT.index_select(1, position_1)[:, 0], parents_BGK, position_1)
        moves = _best_moves(
            self._rules.shortlist(logits_NV, tokens_NT, length_1), live.score_BGK, done_BG, search, special
        )

        grown = live.take(moves.parent_BGJ)._replace(score_BGK=moves.score_BGJ)
        grown.tokens_BGKT.index_copy_(3, length_1, moves.token_BGJ[..., None])
        grown.logp_BGKT.index_copy_(3, length_1, moves.logp_BGJ[..., None])
        grown.length_BGK.add_(1)
        # A text that ends counts only if it is among its group's best K; the rest are there to keep K beams alive.
        counts_BGJ = (self._rank_J < parents_BGK.shape[2]) & ~done_BG[..., None]
        ends_BGJ = ((moves.token_BGJ == special.eos) | last_1) & counts_BGJ
        final_BGJ = (moves.score_BGJ / divisor_1).masked_fill(~ends_BGJ, -torch.inf)
        finished = _best_of(finished, grown._replace(score_BGK=final_BGJ))
        survivors_BGK = _survivors(moves.token_BGJ, special)
        live, parents_BGK = grown.take(survivors_BGK), moves.parent_BGJ.gather(2, survivors_BGK)

        # transformers 5 bounds the future by the best live beam, and the group search of 4.x by the best continuation.
        best_BG = (live.score_BGK if search.groups == 1 else moves.score_BGJ)[..., 0]
        done_BG = done_BG | self._cannot_improve(finished.score_BGK[..., -1], best_BG, divisor_1) | last_1
        torch._foreach_copy_(self.state, [*finished, *live, parents_BGK, done_BG])
        return done_BG.all(1)

    def _cannot_improve(self, worst_finished_BG: Tensor, best_BG: Tensor, divisor_1: Tensor) -> Tensor:
        search, full_BG = self._search, worst_finished_BG > -torch.inf
        if search.early_stopping is True or search.beams == 1:  # one beam is greedy decoding
            return full_BG
        if search.early_stopping == "never" and search.length_penalty > 0:
            divisor_1 = self._divisor_T[-1:]
        return full_BG & (worst_finished_BG >= best_BG / divisor_1)

    def _results(self, state: list[Tensor]) -> list[list[Hypothesis]]:
        return _hypotheses(_Beams(*state[:4]), self._search)


def _best_moves(
    options: Shortlist, score_BGK: Tensor, done_BG: Tensor, search: Search, special: SpecialTokens
) -> _Moves:
    """Groups choose in turn. Each pays for the tokens that the live beams of earlier groups took at this step."""
    documents, groups, beams = score_BGK.shape
    tokens_BGKW, gain_BGKW, logp_BGKW = (x.view(documents, groups, beams, -1) for x in options[:3])
    taken_BK = tokens_BGKW.new_empty(documents, 0)
    scores, indices, penalty_1 = [], [], search.diversity_penalty * options.free_1
    for group in range(groups):
        tokens_BKW, gain_BKW = tokens_BGKW[:, group], gain_BGKW[:, group]
        if group:
            gain_BKW = gain_BKW - penalty_1 * (tokens_BKW[..., None] == taken_BK[:, None, None]).sum(3)
        score_BJ, index_BJ = (gain_BKW + score_BGK[:, group, :, None]).flatten(1).topk(2 * beams)
        scores.append(score_BJ)
        indices.append(index_BJ)
        if group < groups - 1:
            token_BJ = tokens_BKW.flatten(1).gather(1, index_BJ)
            took_BK = token_BJ.gather(1, _survivors(token_BJ, special)).masked_fill(
                done_BG[:, group, None], special.pad
            )
            taken_BK = torch.cat([taken_BK, took_BK], 1)
    index_BGJ = torch.stack(indices, 1)
    token_BGJ, logp_BGJ = (x.flatten(2).gather(2, index_BGJ) for x in (tokens_BGKW, logp_BGKW))
    return _Moves(torch.stack(scores, 1), index_BGJ // tokens_BGKW.shape[3], token_BGJ, logp_BGJ)


def _survivors(token_J: Tensor, special: SpecialTokens) -> Tensor:
    """The first K of 2K continuations that do not end. Each beam can end only once, so there are enough."""
    return (token_J == special.eos).byte().argsort(stable=True)[..., : token_J.shape[-1] // 2]


def _best_of(old: _Beams, new: _Beams) -> _Beams:
    """The best K of both, best first. In a tie the old one stays."""
    both = _Beams(*(torch.cat(pair, 2) for pair in zip(old, new, strict=True)))
    return both.take(both.score_BGK.argsort(descending=True, stable=True)[..., : old.score_BGK.shape[2]])


def _hypotheses(finished: _Beams, search: Search) -> list[list[Hypothesis]]:
    results = []
    for scores, lengths, tokens, logps in zip(*(x.flatten(1, 2).cpu().numpy() for x in finished), strict=True):
        if not np.isfinite(scores).any():
            raise FloatingPointError("No hypothesis has a finite score. The weights may hold NaN or infinity.")
        results.append(
            [
                Hypothesis(
                    Text(tokens[beam, 1 : lengths[beam] + 1].astype(np.int32), search.is_at_limit(int(lengths[beam]))),
                    logps[beam, 1 : lengths[beam] + 1].tolist(),
                    float(scores[beam]),
                )
                for beam in np.argsort(-scores, kind="stable")
                if np.isfinite(scores[beam])
            ]
        )
    return results
