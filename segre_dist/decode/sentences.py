"""A document's beams and samples as sentences, and which of those an edit may use."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex  # type: ignore[import-untyped]

from segre_dist.data.tokenizer import Tokenizer, Tokens
from segre_dist.decode.context import Context
from segre_dist.decode.stepping import Hypothesis
from segre_dist.metrics.sentences import has_stop, sentence_spans
from segre_dist.metrics.words import unicode_words

_NAME_OR_NUMBER = regex.compile(r"(?<=\w\W+)\p{Lu}\w*|\b\p{Nd}\w*")  # the first word has a capital anyway
_MOST_NEW_PAIRS = 2
_LEAST_LOGP = -1.5
_FREE_TOKENS = 3  # at its start, where any sentence is a choice among many

_OPENING = re.compile(r"""(?<!\S)["'](?=\S)|[(\[\u2018\u201c\u00ab\u300c\u300e\uff08]""")
_CLOSING = re.compile(r"""(?<=[^\ss])['\u2019](?!\w)|(?<=\S)"(?!\w)|[)\]\u201d\u00bb\u300d\u300f\uff09]""")
_CLOSING_OR_POSSESSIVE = re.compile(r"s['\u2019](?!\w)")


@dataclass(frozen=True, eq=False)
class Sentence:
    text: str
    tokens: Tokens  # as it was written, with what parts it from the sentence before
    logprobs: list[float]
    context: Context

    @cached_property
    def has_stop(self) -> bool:
        return has_stop(self.text)


class Sentences:
    """Cuts one document's texts, and joins sentences to new ones."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._gaps = tokenizer, Counter[str]()
        self._moved: dict[Sentence, Tokens] = {}

    def cut(self, one: Hypothesis) -> list[Sentence]:
        special, decode = self._tokenizer.special, self._tokenizer.decode
        is_word = (one.text.tokens != special.bos) & (one.text.tokens != special.eos)
        tokens, logprobs = one.text.tokens[is_word], np.array(one.logprobs)[is_word].tolist()
        text, found, at, begun = decode(tokens), list[Sentence](), 0, None
        spans = sentence_spans(text)
        self._gaps.update(text[end:start] for (_, end), (start, _) in pairwise(spans))
        for place, (start, end) in enumerate(spans):
            begun, until = start if begun is None else begun, len(tokens)
            if later := [_is_balanced(text[begun:other]) for _, other in spans[place + 1 :]]:
                # A token need not be whole characters, so the place is found by what the tokens before it spell.
                until = bisect_left(range(until), True, at, key=lambda n: decode(tokens[:n]).startswith(text[:end]))
                is_in_quotation = any(later) and not _is_balanced(text[begun:end])
                if is_in_quotation or decode(tokens[:until]) != text[:end]:  # or else one token holds the break
                    continue
            context = Context.of(text[begun:end], [x.text for x in found])
            found.append(Sentence(text[begun:end], tokens[at:until], logprobs[at:until], context))
            at, begun = until, None
        return found

    def tokens(self, sentence: Sentence, first: bool) -> Tokens:
        """In most vocabularies, a text's first word has other tokens than it has after a space."""
        if first == sentence.context.opens or self._tokenizer.copied_unknown is not None:
            return sentence.tokens
        if sentence not in self._moved:
            gap = max(self._gaps, key=self._gaps.__getitem__, default=" ")
            before, text = ("", sentence.text) if first else ("a.", gap + sentence.text)
            self._moved[sentence] = np.array(self._tokenizer.continuation(before, text), np.int32)
        return self._moved[sentence]

    def joined(self, sentences: Sequence[Sentence]) -> Tokens:
        return np.concatenate([self.tokens(one, not place) for place, one in enumerate(sentences)])

    def on_offer(self, source: Tokens, beams: Sequence[Hypothesis], samples: Sequence[Hypothesis]) -> list[Sentence]:
        """The distinct complete sentences of the beams, and those of the samples that pass the guard."""
        texts = [(one, self.cut(one)) for one in (*beams, *samples)]
        needs_stop = any(x.has_stop for _, own in texts[: len(beams)] for x in own)  # a headline has none
        guard = _Guard(self._tokenizer.decode(source))
        offered: dict[tuple[str, Context], Sentence] = {}
        for place, (text, sentences) in enumerate(texts):
            for one in sentences:
                is_complete = (one.has_stop or not (needs_stop or text.text.cut)) and _is_balanced(one.text)
                if is_complete and (place < len(beams) or guard.passes(one)):
                    offered.setdefault((one.text, one.context), one)
        return list(offered.values())


def is_coherent(sentences: Sequence[Sentence]) -> bool:
    texts = [one.text for one in sentences]
    fits = (one.context.is_met_by(texts[:place]) for place, one in enumerate(sentences))
    return all(one.has_stop for one in sentences[:-1]) and all(fits)


class _Guard:
    """A sampled sentence invents no name or number. It stays near the source's words, or the model was sure of it."""

    def __init__(self, source: str) -> None:
        words = unicode_words(source).split()
        self._words, self._pairs = set(words), set(pairwise(words))

    def passes(self, sentence: Sentence) -> bool:
        names = unicode_words(" ".join(_NAME_OR_NUMBER.findall(sentence.text))).split()
        new_pairs = sum(pair not in self._pairs for pair in pairwise(unicode_words(sentence.text).split()))
        is_sure = min(sentence.logprobs[_FREE_TOKENS:], default=0) >= _LEAST_LOGP
        return self._words.issuperset(names) and (new_pairs <= _MOST_NEW_PAIRS or is_sure)


def _is_balanced(text: str) -> bool:
    """Whether it is more than a part of a quotation."""
    return 0 <= len(_OPENING.findall(text)) - len(_CLOSING.findall(text)) <= len(_CLOSING_OR_POSSESSIVE.findall(text))
