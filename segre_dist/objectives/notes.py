"""The qualities of candidates that training cannot change. Each is a `Note`, and so is computed once."""

__lazy_modules__ = ["segre_dist.metrics.faithfulness"]

from collections.abc import Sequence
from itertools import islice
from statistics import fmean, harmonic_mean

import numpy as np
import torch
import torch.nn.functional as F

from segre_dist.config.objectives import PoolConfig, reward_weights
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.metrics.bertscore import BertScore
from segre_dist.metrics.faithfulness import Entailment, mean_support
from segre_dist.metrics.own import function_of_texts
from segre_dist.metrics.rouge import Rouge, rouge
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.tensor_files import require_cached
from segre_dist.model.weights import build
from segre_dist.objectives.base import Note, Sample, Values
from segre_dist.readers.marks import with_line_breaks
from segre_dist.store.records import content_of


class RougeMean(Note):
    """BRIO's quality for CNN/DailyMail, from 0 to 1."""

    name = "rouge_mean"

    def combine(self, scores: Rouge) -> float:
        return fmean(scores)

    def __call__(self, samples: Sequence[Sample]) -> list[Values]:
        def quality(text: str, one: Sample) -> float:
            return self.combine(rouge(with_line_breaks(text), [one.reference], tokenizer=one.rouge_tokenizer)) / 100

        return [np.array([quality(text, one) for text in one.texts], np.float32) for one in samples]


class RougeHarmonic(RougeMean):
    """BRIO's quality for XSum."""

    name = "rouge_harmonic"

    def combine(self, scores: Rouge) -> float:
        return harmonic_mean(scores[:2])


class BertScoreF1(Note):
    name = "bertscore"

    def __init__(self, config: PoolConfig, start: ModelFolder, device: torch.device) -> None:
        self._scorer = BertScore(config.bertscore_model, config.bertscore_layer, device)

    @classmethod
    def depends_on(cls, config: PoolConfig) -> object:
        return config.bertscore_model, config.bertscore_layer, *content_of(config.bertscore_model)

    @classmethod
    def fetch(cls, config: PoolConfig, download: bool) -> None:
        scorer = BertScore(config.bertscore_model, config.bertscore_layer, "cpu")
        if download:
            scorer.score([("a", "a")])
        else:
            require_cached([config.bertscore_model])

    def __call__(self, samples: Sequence[Sample]) -> list[Values]:
        # Candidates have no line breaks, and to the scorer a reference's would be tokens that none can match.
        found = self._scorer.stream([(text, " ".join(one.reference.split())) for one in samples for text in one.texts])
        return [np.array([score.f1 for score in islice(found, len(one.texts))], np.float32) for one in samples]


class Latent(Note):
    """SLiC's quality: BERTScore's F1 of greedy matches, among the starting model's own decoder states."""

    name = "latent"

    def __init__(self, config: PoolConfig, start: ModelFolder, device: torch.device) -> None:
        self._start, self._device = start.with_spec(revises=False), device
        self._model = build(Seq2Seq, self._start.spec, self._start.load_weights().pop, device).eval()

    @torch.no_grad()
    def __call__(self, samples: Sequence[Sample]) -> list[Values]:
        return [
            self._similarities(one.example.source, [one.example.reference, *one.example.candidates]) for one in samples
        ]

    def _similarities(self, source: Tokens, texts: Sequence[Text]) -> Values:
        batch = ScoreBatch.of([Request(source, texts)], self._start.special, "draft", self._device)
        reference_MD, *candidates = F.normalize(self._model.decode(batch)[0], dim=1).split(batch.inputs.lengths)
        cosines = [candidate_ND @ reference_MD.T for candidate_ND in candidates]
        precision_C, recall_C = (torch.stack([x.amax(side).mean() for x in cosines]) for side in (1, 0))
        return (2 * precision_C * recall_C / (precision_C + recall_C)).nan_to_num().cpu().numpy()


class TextRewards(Note):
    """The weighted sum of `objective.rewards`."""

    name = "texts"

    def __init__(self, config: PoolConfig, start: ModelFolder, device: torch.device) -> None:
        weights = reward_weights(config.rewards)
        self._faithfulness = weights.pop("faithfulness", 0.0)
        self._entailment = Entailment(config.faithfulness_model, device) if self._faithfulness else None
        self._own = [(weight, function_of_texts("objective.rewards", name)) for name, weight in weights.items()]

    @classmethod
    def depends_on(cls, config: PoolConfig) -> object:
        weights, model = reward_weights(config.rewards), config.faithfulness_model
        return weights, *([model, *content_of(model)] if weights.get("faithfulness") else [])

    @classmethod
    def fetch(cls, config: PoolConfig, download: bool) -> None:
        if reward_weights(config.rewards).get("faithfulness"):
            Entailment(config.faithfulness_model, "cpu") if download else require_cached([config.faithfulness_model])

    def __call__(self, samples: Sequence[Sample]) -> list[Values]:
        return list(map(self._rewards, samples))

    def _rewards(self, one: Sample) -> Values:
        references, texts = [one.reference, *one.others], list(map(with_line_breaks, one.texts))
        found = np.array(
            [sum(x * own(one.document, text, references) for x, own in self._own) for text in texts], np.float32
        )
        if self._entailment:
            found += self._faithfulness * np.array(
                list(map(mean_support, self._entailment.sentences(one.document, texts)))
            )
        return found


QUALITIES: dict[str, type[Note]] = {note.name: note for note in (RougeMean, RougeHarmonic, BertScoreF1, Latent)}
