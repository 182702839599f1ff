"""Batched beam search and diverse beam search. Plain search is the case of one group.

It gives the tokens of `generate` in transformers 5, and with several groups those of transformers 4.x.
Shapes: B documents, G groups, K beams in a group, J = 2K continuations of a group, T tokens.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor

from segre_dist.data.tokenizer import SpecialTokens, Text
from segre_dist.decode.search import Search, Shortlist, shortlist

_UNBORN = -1e9  # the score of a group's other beams at the start, when all are the same text


class Stepper(Protocol):
    """The model, as search sees it."""

    device: torch.device
    vocabulary: int

    def step(self, tokens_N: Tensor, parents_BGK: Tensor, position: int) -> Tensor:
        """Log-probabilities (N x V, fp32) after each beam has taken over its parent's past and added its token."""

    def keep(self, documents_B: Tensor) -> None:
        """Drops the other documents from the batch."""


@dataclass(frozen=True)
class Hypothesis:
    text: Text
    logprobs: list[float]  # the model's own, one for each token
    score: float  # what search ranked it by, with its length and diversity penalties


class _Beams(NamedTuple):
    score_BGK: Tensor
    length_BGK: Tensor  # tokens after the start token
    tokens_BGKT: Tensor
    logp_BGKT: Tensor

    def take(self, index_BGK: Tensor) -> Self:
        return type(self)(*(x.take_along_dim(index_BGK if x.dim() == 3 else index_BGK[..., None], 2) for x in self))

    def documents(self, index: Tensor) -> Self:
        return type(self)(*(x[index] for x in self))


class _Moves(NamedTuple):
    """Continuations, best first."""

    score_BGJ: Tensor
    parent_BGJ: Tensor
    token_BGJ: Tensor
    logp_BGJ: Tensor


def beam_search(model: Stepper, documents: int, search: Search, special: SpecialTokens) -> list[list[Hypothesis]]:
    """For each document, its finished hypotheses, best first."""
    device, groups, beams = model.device, search.groups, search.beams // search.groups
    shape = (documents, groups, beams)
    empty = _Beams(
        torch.full(shape, -torch.inf, device=device),
        torch.zeros(shape, dtype=torch.long, device=device),
        torch.full((*shape, search.max_length), special.start, device=device),
        torch.zeros(*shape, search.max_length, device=device),
    )
    rank_J = torch.arange(2 * beams, device=device)
    finished, live = empty, empty._replace(score_BGK=torch.where(rank_J[:beams] == 0, 0.0, _UNBORN).expand(shape))
    parents_BGK = rank_J[:beams].expand(shape)
    done_BG = torch.zeros(documents, groups, dtype=torch.bool, device=device)
    active_B = torch.arange(documents, device=device)
    # Earlier groups can penalise only as many tokens as they have beams, so a beam's best J are among its best `width`.
    width = min(search.beams + beams, model.vocabulary)
    results: dict[int, list[Hypothesis]] = {}

    for length in range(1, search.max_length):
        last = search.is_at_limit(length)
        tokens_NT = live.tokens_BGKT.flatten(0, 2)[:, :length]
        logp_NV = model.step(tokens_NT[:, -1], parents_BGK, length - 1)
        moves = _best_moves(
            shortlist(logp_NV, tokens_NT, width, search, special), live.score_BGK, done_BG, search, special
        )

        grown = live.take(moves.parent_BGJ)._replace(score_BGK=moves.score_BGJ)
        grown.tokens_BGKT[..., length], grown.logp_BGKT[..., length] = moves.token_BGJ, moves.logp_BGJ
        grown.length_BGK.fill_(length)
        # A text that ends counts only if it is among its group's best K; the rest are there to keep K beams alive.
        ends_BGJ = ((moves.token_BGJ == special.eos) | last) & (rank_J < beams) & ~done_BG[..., None]
        final_BGJ = (moves.score_BGJ / length**search.length_penalty).masked_fill(~ends_BGJ, -torch.inf)
        finished = _best_of(finished, grown._replace(score_BGK=final_BGJ))
        survivors_BGK = _survivors(moves.token_BGJ, special)
        live, parents_BGK = grown.take(survivors_BGK), moves.parent_BGJ.gather(2, survivors_BGK)

        # transformers 5 bounds the future by the best live beam, and the group search of 4.x by the best continuation.
        best_BG = (live.score_BGK if groups == 1 else moves.score_BGJ)[..., 0]
        done_BG |= _cannot_improve(finished.score_BGK[..., -1], best_BG, length, search) | last
        if (leaving_B := done_BG.all(1)).any():
            hypotheses = _hypotheses(finished.documents(leaving_B), search)
            results.update(zip(active_B[leaving_B].tolist(), hypotheses, strict=True))
            staying = (~leaving_B).nonzero()[:, 0]
            if not len(staying):
                break
            live, finished = live.documents(staying), finished.documents(staying)
            parents_BGK, done_BG, active_B = parents_BGK[staying], done_BG[staying], active_B[staying]
            model.keep(staying)
    return [results[document] for document in range(documents)]


def _best_moves(
    options: Shortlist, score_BGK: Tensor, done_BG: Tensor, search: Search, special: SpecialTokens
) -> _Moves:
    """Groups choose in turn. Each pays for the tokens that the live beams of earlier groups took at this step."""
    documents, groups, beams = score_BGK.shape
    tokens_BGKW, gain_BGKW, logp_BGKW = (x.view(documents, groups, beams, -1) for x in options[:3])
    taken_BK = tokens_BGKW.new_empty(documents, 0)
    scores, indices = [], []
    for group in range(groups):
        tokens_BKW, gain_BKW = tokens_BGKW[:, group], gain_BGKW[:, group]
        if group and not options.forced:
            gain_BKW = gain_BKW - search.diversity_penalty * (tokens_BKW[..., None] == taken_BK[:, None, None]).sum(3)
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


def _cannot_improve(worst_finished_BG: Tensor, best_BG: Tensor, length: int, search: Search) -> Tensor:
    full_BG = worst_finished_BG > -torch.inf
    if search.early_stopping is True or search.beams == 1:  # one beam is greedy decoding
        return full_BG
    if search.early_stopping == "never" and search.length_penalty > 0:
        length = search.max_length - 1
    return full_BG & (worst_finished_BG >= best_BG / length**search.length_penalty)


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
