"""What the training loop asks of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from segre_dist.config import ObjectiveConfig
from segre_dist.data.packing import Request, ScoreBatch
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.segre import Encoders, TokenScores
from segre_dist.model.weights import ReadWeight, count_parameters


@dataclass(frozen=True)
class Example:
    source: Tokens
    reference: Text
    candidates: Sequence[Text] = ()


class Objective(ABC):
    """The loss is the sum over `weights` of weight * (sum of the term over the update) / (sum of its count)."""

    revises: ClassVar[bool] = False  # whether it trains the second encoder

    def __init__(self, config: ObjectiveConfig, pretrained: Pretrained, read: ReadWeight, device: torch.device) -> None:
        self.config, self.special = config, pretrained.special
        # Copies of the model that take no gradient. Checkpoints store them by these names.
        self.side_models = nn.ModuleDict()

    @classmethod
    def side_parameters(cls, config: ObjectiveConfig, pretrained: Pretrained) -> int:
        """At most how many numbers `side_models` holds, for the estimate of disk space."""
        return count_parameters(Encoders, pretrained.config, True) if cls.revises and config.semantic_share else 0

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

    def after_update(self, read: ReadWeight) -> None:  # noqa: B027
        """Lets the side models follow the trained one."""
