"""Whether a model's probabilities for its own tokens match how often they are right (Wang et al., 2020)."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from segre_dist.errors import UserError
from segre_dist.metrics import ter
from segre_dist.metrics.bootstrap import Array
from segre_dist.metrics.predictions import Choices
from segre_dist.readers.marks import with_line_breaks

_SPACE = "\u0120"  # how a byte-level vocabulary writes it
BINS = 10
SIGNATURE = f"ece|labels:ter|unit:model-token|case:kept|space:ignored|bins:{BINS}|references:nearest"


def binned(confidences: Sequence[float] | Array, correct: Sequence[bool]) -> Array:
    """For each bin, its number of tokens, its number of correct ones, and the sum of their confidences: 3 x BINS."""
    confidences = np.asarray(confidences, np.float64)
    bins = np.minimum((confidences * BINS).astype(int), BINS - 1)
    return np.array([np.bincount(bins, weights, BINS) for weights in (None, correct, confidences)], np.float64)


def ece(sums: Array) -> Array:
    """From `binned` sums in the last two axes, as are `accuracy` and `confidence`. Without tokens, each is 0."""
    return _per_token(np.abs(sums[..., 1, :] - sums[..., 2, :]), sums)


def accuracy(sums: Array) -> Array:
    return _per_token(sums[..., 1, :], sums)


def confidence(sums: Array) -> Array:
    return _per_token(sums[..., 2, :], sums)


def _per_token(by_bin: Array, sums: Array) -> Array:
    return by_bin.sum(-1) / np.maximum(sums[..., 0, :].sum(-1), 1)


class Calibration:
    def __init__(self, model: str) -> None:
        """Reads only the tokenizer of `model`, which is a folder or a hub name."""
        self._model, folder = model, Path(model).expanduser()
        try:
            local = folder.is_dir()
            self._tokenizer = (
                Tokenizer.from_file(str(folder / "tokenizer.json")) if local else Tokenizer.from_pretrained(model)
            )
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise UserError(f"Cannot read the tokenizer.json of {model}: {error}") from error
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True
        self._special = {token for token, added in self._tokenizer.get_added_tokens_decoder().items() if added.special}
        # BART has one token for "." and another for " .", and a reference may space its signs as no model does.
        vocabulary = self._tokenizer.get_vocab()
        self._spaced = {token: vocabulary.get(_SPACE + piece, token) for piece, token in vocabulary.items()}
        config = folder / "config.json"
        self._lowercase = config.exists() and json.loads(config.read_bytes()).get("segre", {}).get("lowercase", False)

    def sums(self, text: str, choices: Choices, references: Sequence[str], where: str) -> Array:
        """`binned` for one text, against the reference that takes the fewest edits. Special tokens do not count."""
        known = all(token in self._spaced for token in choices.tokens)
        if not known or _letters(self._tokenizer.decode(choices.tokens)) != _letters(text):
            raise UserError(
                f"{where}: in the vocabulary of {self._model}, the tokens do not spell the text. "
                "Name the model that wrote them with --model."
            )
        kept = [index for index, token in enumerate(choices.tokens) if token not in self._special]
        output = [self._spaced[choices.tokens[index]] for index in kept]
        labels = min((ter.label(output, self._encode(one)) for one in references), key=lambda found: found.edits)
        return binned(np.exp(np.array(choices.logprobs, np.float64)[kept]), labels.correct)

    def _encode(self, reference: str) -> list[int]:
        text = " ".join(reference.split())
        tokens = self._tokenizer.encode(text.lower() if self._lowercase else text, add_special_tokens=False).ids
        return [self._spaced[token] for token in tokens]


def _letters(text: str) -> str:
    return "".join(with_line_breaks(text).split())
