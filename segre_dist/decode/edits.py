"""Revision by edits. The samples propose to delete, replace or insert a sentence, and the model judges the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from segre_dist.data.tokenizer import Text, Tokenizer, Tokens
from segre_dist.decode.mbr import expected_overlap, joint_lengths
from segre_dist.decode.search import Search
from segre_dist.decode.sentences import Sentence, Sentences, is_coherent
from segre_dist.decode.stepping import Hypothesis
from segre_dist.model.batch import chosen_span

_JUDGED = 4  # edits of a text
_LEAST_GAIN = 0.003  # in expected overlap
_MODEL_WEIGHT = 0.15  # of a token's log-probability, against 1 for a token that the reference has
_LONGEST_REPEAT = 4  # a new sentence shares no n-gram of this size with those that stay


@dataclass(frozen=True)
class Proposal:
    sentences: Sequence[Sentence]
    text: Text
    overlap: float  # expected
    joint_length: float


class Editor:
    """For one document."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        search: Search,
        source: Tokens,
        draft: Hypothesis,
        beams: Sequence[Hypothesis],
        samples: Sequence[Hypothesis],
    ) -> None:
        search = search if search.edits_keep_limits else replace(search, min_length=0, no_repeat_ngram=0)
        self._search, self._special, self._sentences = search, tokenizer.special, Sentences(tokenizer)
        self.samples = [self._special.words(one.text.tokens) for one in samples]
        self._offered = self._sentences.on_offer(source, beams, samples)
        self._current, self.text = self._sentences.cut(draft), draft.text
        self._first = draft.text.tokens[:1][draft.text.tokens[:1] == self._special.bos]
        self._usual_logp = float(np.mean([x for one in beams for x in self._chosen(one)] or [0]))
        size = min(search.no_repeat_ngram or _LONGEST_REPEAT, _LONGEST_REPEAT)
        self._grams = cache(lambda one: _grams(self._sentences.tokens(one, first=False), size))

    def _chosen(self, one: Hypothesis) -> list[float]:
        return [one.logprobs[place] for place in chosen_span(one.text, self._special)]

    def _edits(self) -> Iterator[list[Sentence]]:
        now = self._current
        yield from ([*now[:place], *now[place + 1 :]] for place in range(len(now)) if len(now) > 1)
        for new in self._offered:
            clashes = {at for at, one in enumerate(now) if one.text == new.text or self._grams(one) & self._grams(new)}
            for place, old in enumerate(now):
                if clashes <= {place} and new.text != old.text:
                    yield [*now[:place], new, *now[place + 1 :]]
            if not clashes:
                yield from ([*now[:place], new, *now[place:]] for place in range(bool(now), len(now) + 1))

    def edited(self) -> list[tuple[Sequence[Sentence], Tokens]]:
        """The current text, and then each distinct edit of it that is allowed. None has special tokens."""
        words = self._special.words(self.text.tokens)
        found: dict[bytes, tuple[Sequence[Sentence], Tokens]] = {words.tobytes(): (self._current, words)}
        for sentences in filter(is_coherent, self._edits()):
            tokens = self._sentences.joined(sentences)
            # Another system's draft may be outside the limits, and can then come nearer to them.
            if self._excess(len(tokens)) <= self._excess(len(words)):
                found.setdefault(tokens.tobytes(), (sentences, tokens))
        return list(found.values())

    def _excess(self, words: int) -> int:
        return self._search.outside_limits(len(self._first) + words + 1)

    def shortlist(
        self, edited: Sequence[tuple[Sequence[Sentence], Tokens]], overlaps: Sequence[float]
    ) -> list[Proposal]:
        """The current text, and those that promise most if each sentence stays as likely as where it was written."""
        lengths = joint_lengths([tokens for _, tokens in edited], self.samples)

        def promise(place: int) -> float:
            logprobs = [x for one in edited[place][0] for x in one.logprobs]
            return overlaps[place] + self._judgement(logprobs, lengths[place])

        def text(place: int) -> Text:
            return Text(np.concatenate([self._first, edited[place][1], [self._special.eos]], dtype=np.int32))

        gaining = (place for place, overlap in enumerate(overlaps) if overlap >= overlaps[0] + _LEAST_GAIN)
        best = [0, *sorted(gaining, key=promise, reverse=True)[:_JUDGED]]
        return [Proposal(edited[x][0], text(x) if x else self.text, overlaps[x], lengths[x]) for x in best]

    def _judgement(self, logprobs: Sequence[float], joint_length: float) -> float:
        """A token as likely as those of the beams is free, so that this favours no length."""
        return 2 * _MODEL_WEIGHT * (sum(logprobs) - len(logprobs) * self._usual_logp) / joint_length

    def choose(self, proposals: Sequence[Proposal], scored: Sequence[Hypothesis]) -> Hypothesis | None:
        """Makes the best the current text, and returns it if that is a change."""
        pairs = zip(proposals, scored, strict=True)
        best = int(np.argmax([x.overlap + self._judgement(self._chosen(y), x.joint_length) for x, y in pairs]))
        self._current, self.text = list(proposals[best].sentences), proposals[best].text
        return scored[best] if best else None


def propose(editors: Sequence[Editor], device: torch.device) -> list[list[Proposal]]:
    """For each, its current text and the edits that are worth judging."""
    edited = [one.edited() for one in editors]
    texts = [[tokens for _, tokens in own] for own in edited]
    overlaps = expected_overlap(texts, [one.samples for one in editors], device)
    return [one.shortlist(own, x.tolist()) for one, own, x in zip(editors, edited, overlaps, strict=True)]


def _grams(tokens: Tokens, size: int) -> set[tuple[int, ...]]:
    ids = tokens.tolist()
    return {tuple(ids[at : at + size]) for at in range(len(ids) - size + 1)}
