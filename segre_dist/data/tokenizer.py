"""Text to token ids and back."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
import tokenizers
from numpy.typing import NDArray

from segre_dist.config import Truncation
from segre_dist.errors import UserError
from segre_dist.store.records import digest

Tokens = NDArray[np.int32]
Frame = tuple[tuple[int, ...], tuple[int, ...]]  # the ids before and after a text
_END_CHARACTERS = 100_000
_MARGIN = 256  # tokens beside a cut, which may have changed by it
_SAMPLE = "A b  c , isn 't it ?\nCaf\u00e9 \ufb01ne 12."


@dataclass(frozen=True)
class Text:
    """Token ids from the first token to the end token, without the decoder's start token."""

    tokens: Tokens
    cut: bool = False  # a length limit ended it, so an end token, if it has one, was forced
    lost: int = 0  # the tokens that cutting a given text took


@dataclass(frozen=True)
class SpecialTokens:
    start: int  # the decoder's first input
    bos: int | None  # PEGASUS has none
    eos: int
    pad: int
    forced_first: int | None  # what search must emit first
    forced_last: int | None  # what search must emit at the length limit
    unknown: int | None = None  # of a vocabulary of words, which search never emits

    def words(self, tokens: Tokens) -> Tokens:
        """Without the first and the end token."""
        return tokens[(tokens != self.bos) & (tokens != self.eos)]


@dataclass(frozen=True)
class Tokenizer:
    stock: Any
    special: SpecialTokens
    rows: int  # of the model's table
    max_source_length: int
    lowercase: bool = False
    truncation: Truncation = "head"
    prefix: str = ""
    frame: Frame | None = None  # of a document. By default, that of a summary
    copied_unknown: int | None = (
        None  # a document's k-th distinct word of this id gets the k-th id after the vocabulary
    )

    def __post_init__(self) -> None:
        if self.truncation not in get_args(Truncation):
            raise UserError(f"The truncation {self.truncation} is unknown. Choose head, head_tail or chunks.")
        if (self.truncation != "head" or self.prefix) and self.copied_unknown is not None:
            raise UserError("A pointer over a vocabulary of words takes only the truncation head, and no prefix.")

    @cached_property
    def _backend(self) -> Any:
        """The model's control tokens, such as "</s>", are text in a document, and so is a token that it has no row for.

        Other added tokens, such as speakers' tags, are tokens.
        """
        stored, stock = json.loads(self.stock.backend_tokenizer.to_str()), self.stock
        controls = {getattr(stock, f"{role}_token_id") for role in ("bos", "eos", "pad", "unk", "mask", "sep", "cls")}
        for token in stored["added_tokens"]:
            token["special"] = token["id"] >= self.rows or (token["special"] and token["id"] in controls)
        backend = tokenizers.Tokenizer.from_str(json.dumps(stored))
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        return backend

    @cached_property
    def _size(self) -> int:
        return self._backend.get_vocab_size()

    @property
    def _summary_frame(self) -> Frame:
        return () if self.special.bos is None else (self.special.bos,), (self.special.eos,)

    @property
    def _source_frame(self) -> Frame:
        return self.frame or self._summary_frame

    @cached_property
    def fingerprint(self) -> str:
        """For a cache. Another version of `tokenizers` may change it."""
        settings = (self.special.bos, self.special.eos, self.lowercase, self.truncation, self.copied_unknown)
        return digest(self._backend.to_str(), *settings, self.max_source_length, self.prefix, self.frame)

    def digest(self) -> str:
        """For a stamp: of its tables, and of what it does to a sample, whichever version of the library runs it."""
        [sample] = self.encode([_SAMPLE], 999)
        tables = (self._backend.get_vocab(), json.loads(self._backend.to_str())["model"].get("merges"))
        behaviour = (sample.tokens.tolist(), self.decode(sample.tokens, _SAMPLE), sorted(self.stock.all_special_ids))
        return digest(*tables, *behaviour, self.max_source_length, self.truncation)

    def encode(self, texts: Sequence[str], limit: int) -> list[Text]:
        """For documents. One longer than `limit` is cut and keeps its frame."""
        if self.copied_unknown is None:
            return self._texts([self.prefix + text for text in texts], limit, is_source=True)
        return [self._with_copies(text, self._unknown_words(text), limit) for text in texts]

    def encode_summaries(
        self, texts: Sequence[str], limit: int, documents: Sequence[str] = (), source_limit: int | None = None
    ) -> list[Text]:
        """Line breaks mark sentences for ROUGE. The model gets a space there, as in the text that BART writes.

        A model that copies unknown words needs the `documents`, and the limit that cuts them.
        """
        texts = [" ".join(text.split()) for text in texts]
        if self.copied_unknown is None:
            return self._texts(texts, limit)
        pairs = zip(texts, documents, strict=True)
        return [self._with_copies(text, self._unknown_words(one, source_limit), limit) for text, one in pairs]

    def decode(self, tokens: Tokens, document: str = "") -> str:
        if self.copied_unknown is None:
            return self.stock.decode(tokens.tolist(), skip_special_tokens=True)
        copies = dict(enumerate(self._unknown_words(document), self._size))
        ids = (id for id in tokens.tolist() if id not in self.stock.all_special_ids)
        return " ".join(
            copies.get(id) or self._backend.id_to_token(self.copied_unknown if id >= self._size else id) for id in ids
        )

    def continuation(self, before: str, text: str) -> list[int]:
        """The ids of a text where it follows `before`, which ends at the end of a token."""
        alone, both = self._ids([before, before + text])
        return both[len(alone) :]

    def whole_words(self, words: Sequence[str]) -> list[int]:
        """The ids of those that are a single known token in the middle of a sentence."""
        spaced = [" " + self._cased(word) for word in words]
        found = zip(self._ids(spaced), spaced, strict=True)
        return [ids[0] for ids, word in found if self._backend.decode(ids[:1]).strip() == word[1:]]

    def _ids(self, texts: Sequence[str]) -> Iterator[list[int]]:
        encodings = self._backend.encode_batch_fast(list(map(self._cased, texts)), add_special_tokens=False)
        return (encoding.ids for encoding in encodings)

    def _cased(self, text: str) -> str:
        return text.lower() if self.lowercase else text

    def _room(self, limit: int, frame: Frame) -> int:
        return limit - sum(map(len, frame))

    def _texts(self, texts: Sequence[str], limit: int, is_source: bool = False) -> list[Text]:
        """Tokenising takes hundreds of bytes for each character, so of a very long text only the ends are read."""
        size = max(_END_CHARACTERS, 8 * limit)
        whole = self._ids([text for text in texts if len(text) <= 2 * size])
        return [
            self._text(next(whole), limit, is_source) if len(x) <= 2 * size else self._ends(x, size, limit, is_source)
            for x in texts
        ]

    def _ends(self, text: str, size: int, limit: int, is_source: bool) -> Text:
        """The tokens in between are estimated from these."""
        while 2 * size < len(text):
            head, tail = self._ids([text[:size], text[-size:]])
            if min(len(head), len(tail)) > limit + _MARGIN:
                found, between = self._text(head + tail, limit, is_source), len(text) / (2 * size) - 1
                return replace(found, lost=found.lost + round(between * (len(head) + len(tail))))
            size *= 2
        return self._text(next(self._ids([text])), limit, is_source)

    def _text(self, ids: list[int], limit: int, is_source: bool = False) -> Text:
        frame = self._source_frame if is_source else self._summary_frame
        room = self._room(limit, frame)
        head, lost = room - room // 2 if is_source and self.truncation == "head_tail" else room, max(len(ids) - room, 0)
        kept = [*frame[0], *ids[:head], *ids[head + lost :], *frame[1]] or [self.special.eos]
        return Text(np.array(kept, np.int32), lost > 0, lost)

    def _words(self, text: str) -> list[tuple[int, str]]:
        text = self._cased(text)
        encoding = self._backend.encode(text, add_special_tokens=False)
        return [(id, text[start:end]) for id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True)]

    def _unknown_words(self, document: str, limit: int | None = None) -> list[str]:
        """In the order in which they first stand, so a cut takes some from the end and renumbers none."""
        words = self._words(document)[: limit and self._room(limit, self._summary_frame)]
        return list(dict.fromkeys(word for id, word in words if id == self.copied_unknown))

    def _with_copies(self, text: str, unknown_words: Sequence[str], limit: int) -> Text:
        copies = {word: id for id, word in enumerate(unknown_words, self._size)}
        return self._text([copies.get(word, id) for id, word in self._words(text)], limit)
