"""The pool on which the second encoder learns to judge: edits of a document's first candidate."""

from collections.abc import Sequence

import numpy as np
import torch

from segre_dist.config.objectives import SegreConfig
from segre_dist.data.tokenizer import Text
from segre_dist.decode.edits import Editor, propose
from segre_dist.decode.search import Search
from segre_dist.decode.stepping import Hypothesis
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives.base import Example, Note, Sample, Values

_END = -1


class Edits(Note):
    """They are proposed as in decoding, with the other candidates as the samples. So they cost no pass of a model."""

    name = "edits"

    def __init__(self, config: SegreConfig, start: ModelFolder, device: torch.device) -> None:
        self._tokenizer, self._device = start.tokenizer, device

    def __call__(self, samples: Sequence[Sample]) -> list[Values]:
        proposals = propose([self._editor(one.example) for one in samples], self._device) if samples else []
        return [as_note([one.text for one in own[1:]]) for own in proposals]

    def _editor(self, example: Example) -> Editor:
        pool = [Hypothesis(text, [0.0] * len(text.tokens), 0.0) for text in example.candidates]
        search = Search(max_length=max(len(text.tokens) for text in example.candidates) + 1)
        return Editor(self._tokenizer, search, example.source, pool[0], pool, pool[1:] or pool)


def as_note(texts: Sequence[Text]) -> Values:
    return np.array([token for text in texts for token in (*text.tokens, _END)], np.float32)


def from_note(values: Values) -> list[Text]:
    return [Text(one[:-1].astype(np.int32)) for one in np.split(values, np.flatnonzero(values == _END) + 1)[:-1]]
