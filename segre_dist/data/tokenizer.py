"""Text to token ids and back."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segre_dist.files import digest

Tokens = NDArray[np.int32]


@dataclass(frozen=True)
class Text:
    """Token ids from the first token to the end token, without the decoder's start token."""

    tokens: Tokens
    cut: bool = False  # a length limit ended it, so an end token, if it has one, was forced


@dataclass(frozen=True)
class SpecialTokens:
    start: int  # the decoder's first input
    bos: int
    eos: int
    pad: int
    forced_first: int | None  # what search must emit first
    forced_last: int | None  # what search must emit at the length limit


class Tokenizer:
    def __init__(self, stock: Any, special: SpecialTokens, lowercase: bool) -> None:
        self.stock, self.special, self.lowercase = stock, special, lowercase
        self._backend = copy.deepcopy(stock.backend_tokenizer)
        self._backend.no_truncation()
        self._backend.no_padding()
        # "</s>" or "<mask>" in a document is text. As a token, <mask> is not even in bart-large-cnn's table.
        self._backend.encode_special_tokens = True

    @cached_property
    def fingerprint(self) -> str:
        return digest(self._backend.to_str(), self.special.bos, self.special.eos, self.lowercase)

    def encode(self, texts: Sequence[str], limit: int) -> list[Text]:
        """A text longer than `limit` is cut and keeps its end token."""
        texts = [text.lower() for text in texts] if self.lowercase else list(texts)
        bodies = (encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False))
        return [
            Text(np.array([self.special.bos, *body[: limit - 2], self.special.eos], np.int32), len(body) > limit - 2)
            for body in bodies
        ]

    def encode_summaries(self, texts: Sequence[str], limit: int) -> list[Text]:
        """Line breaks mark sentences for ROUGE. The model gets a space there, as in the text that BART writes."""
        return self.encode([" ".join(text.split()) for text in texts], limit)

    def decode(self, tokens: Tokens) -> str:
        return self.stock.decode(tokens.tolist(), skip_special_tokens=True)
