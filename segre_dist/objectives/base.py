"""What the training loop asks of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from segre_dist.config import Reviser, WordSplitter
from segre_dist.data.corpus import Corpus
from segre_dist.data.tokenizer import Text, Tokenizer, Tokens
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.flat import flatten
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Encoders, TokenScores
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import ReadWeight, build

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Example:
    source: Tokens
    reference: Text
    candidates: Sequence[Text] = ()
    draft: Text | None = None  # if the candidates were written as revisions of it
    notes: Mapping[str, Values] = field(default_factory=dict)  # by the names in `Objective.notes`

    @property
    def written(self) -> list[Text]:
        """The candidates, and then their draft if they have one."""
        return [*self.candidates, *([self.draft] if self.draft else [])]


class Sample(NamedTuple):
    """An example with its texts spelt out."""

    example: Example
    reference: str
    texts: list[str]  # of `Example.written`
    document: str = ""
    rouge_tokenizer: WordSplitter = "ptb"  # of the whole corpus
    others: Sequence[str] = ()  # further references

    @classmethod
    def of(cls, example: Example, corpus: Corpus, index: int, tokenizer: Tokenizer, words: WordSplitter) -> Self:
        reference, *others = (x.lower() if tokenizer.lowercase else x for x in corpus.summaries(index))
        document = corpus.document(index)
        spelt = [tokenizer.decode(text.tokens, document) for text in example.written]
        return cls(example, reference, spelt, document, words, others)


class Note(ABC):
    """Numbers about a document that training cannot change. They are computed once, and stored with its candidates."""

    name: ClassVar[str]

    def __init__(self, config: Any, start: ModelFolder, device: torch.device) -> None:
        """`start` is the model that the stage starts from."""

    @classmethod
    def depends_on(cls, config: Any) -> object:
        """The settings and files that change its numbers."""
        return None

    @classmethod
    def fetch(cls, config: Any, download: bool) -> None:
        """Finds what it will load, or raises `UserError`. On a login node it may `download` that."""

    @abstractmethod
    def __call__(self, samples: Sequence[Sample]) -> list[Values]: ...


class Objective(ABC):
    """The loss is the sum over `weights` of weight * (sum of the term over the update) / (sum of its count)."""

    revises: ClassVar[bool] = False  # whether it trains the second encoder
    uses_candidates: ClassVar[bool] = False

    def __init__(self, config: Any, pretrained: ModelFolder, read: ReadWeight, device: torch.device) -> None:
        self.config, self.special = config, pretrained.special
        # Copies of the model that take no gradient. Checkpoints store them by these names.
        self.side_models = nn.ModuleDict()

    def add_side_model[M: Encoders](
        self, name: str, kind: type[M], pretrained: ModelFolder, read: ReadWeight, device: torch.device
    ) -> M:
        """A copy of the model as it is now, without dropout."""
        self.side_models[name] = model = build(kind, pretrained.spec, read, device)
        model.eval().requires_grad_(False)
        if device.type == "cuda":
            flatten(model, keep_state_dict=True)
        return model

    @classmethod
    def side_parameters(cls, config: Any, spec: ModelSpec) -> int:
        """How many numbers `side_models` holds, for the estimate of disk space."""
        return 0

    @classmethod
    def second_encoder_job(cls, config: Any) -> Reviser | None:
        """Whether it learns to `generate` revisions, or to judge each `edit`."""
        return "generate" if cls.revises else None

    @classmethod
    def notes(cls, config: Any) -> dict[str, type[Note]]:
        """What `Example.notes` must hold."""
        return {}

    def draft_to_revise(self, example: Example, rng: np.random.Generator) -> Text | None:
        """The candidate whose revisions `request` would score with the same generator, if any."""
        return None

    @property
    @abstractmethod
    def weights(self) -> dict[str, float]:
        """The weight of each loss term."""

    @abstractmethod
    def request(self, example: Example, rng: np.random.Generator) -> Request:
        """What the model must score for this document. Every request must use all of the model's parameters."""

    @abstractmethod
    def counts(self, request: Request) -> dict[str, int]:
        """What the document adds to each term's denominator. A name that is left out counts 1 for each document."""

    @abstractmethod
    def sums(self, requests: Sequence[Request], batch: ScoreBatch, scores: TokenScores) -> dict[str, Tensor]:
        """Each loss term, and each statistic to log, summed over the micro-batch."""

    def after_update(self, read: ReadWeight, step: int) -> None:
        """Lets the side models follow the trained one."""
