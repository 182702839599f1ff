"""Every metric behind one interface: from a list of outputs to a column for each of its measures."""

__lazy_modules__ = [
    "segre_dist.metrics",
    "segre_dist.metrics.bartscore",
    "segre_dist.metrics.bertscore",
    "segre_dist.metrics.faithfulness",
    "segre_dist.metrics.levenshtein",
]

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple, cast

import numpy as np

from segre_dist import console
from segre_dist.config import WordSplitter
from segre_dist.errors import UserError, suggestion
from segre_dist.metrics import calibration, chrf, ngrams, rouge
from segre_dist.metrics.bartscore import BartScore
from segre_dist.metrics.bertscore import BertScore
from segre_dist.metrics.bootstrap import Array, Column
from segre_dist.metrics.faithfulness import Entailment, mean_support
from segre_dist.metrics.levenshtein import SIGNATURE, distance
from segre_dist.metrics.own import function_of_texts
from segre_dist.metrics.predictions import Choices, Field, Prediction
from segre_dist.metrics.settings import Settings
from segre_dist.metrics.words import is_other_language, unicode_words


class Output(NamedTuple):
    """One text to score."""

    text: str
    of: Prediction
    previous: str | None = None  # the version before it
    choices: Choices | None = None


class Measure(NamedTuple):
    label: str
    digits: int = 2
    better: int = 1  # -1 if lower is, and 0 if neither


@dataclass(frozen=True)
class Scored:
    signature: str
    columns: Sequence[Column]  # one for each measure, with a row for each output; NaN where it does not apply
    counts: Mapping[str, int] = field(default_factory=dict)
    doubted: Sequence[Sequence[tuple[str, float]]] = ()  # for each output, sentences with their support


@dataclass(frozen=True)
class Metric:
    score: Callable[[Sequence[Output], Settings], Scored]
    measures: Mapping[str, Measure]
    needs: Field | None = None


def rouge_tokenizer(predictions: Sequence[Prediction], settings: Settings) -> WordSplitter:
    """It follows from the references alone, so that all systems on one test set are scored alike."""
    if settings.tokenizer:
        return settings.tokenizer
    if is_other_language([" ".join(one.references) for one in predictions]):
        return "unicode"
    return "ptb" if settings.split else "ascii"


def _means(values: Sequence[Sequence[float]] | Array) -> list[Column]:
    return [Column.mean_of(column) for column in np.array(values, np.float64).T]


def _each(outputs: Iterable[Output], score: Callable[[Output], Any]) -> list[Any]:
    """A revision that changed nothing follows the version that it equals, and takes its score."""
    found: list[Any] = []
    last = None
    for one in outputs:
        same = last and (last.text, last.choices) == (one.text, one.choices) and last.of is one.of
        found.append(found[-1] if same else score(one))
        last = one
    return found


def _combined(text: str, references: Sequence[str], settings: Settings) -> Sequence[float]:
    """The maximum is each measure's own."""
    how = (settings.split, cast(WordSplitter, settings.tokenizer))
    if settings.combine == "pooled" or len(references) == 1:
        return rouge.rouge(text, references, *how)
    return getattr(np, settings.combine)([rouge.rouge(text, [one], *how) for one in references], axis=0)


def _rouge(outputs: Sequence[Output], settings: Settings) -> Scored:
    values = _each(outputs, lambda one: _combined(one.text, one.of.references, settings))
    return Scored(
        rouge.signature(settings.split, cast(WordSplitter, settings.tokenizer), settings.combine), _means(values)
    )


def _rouge_l(outputs: Sequence[Output], settings: Settings) -> Scored:
    def score(one: Output) -> Sequence[float]:
        text, *references = (x.replace("\n", " ") for x in (one.text, *one.of.references))
        return _combined(text, references, replace(settings, split=False))[2:]

    return Scored(f"rougeL|tokens:{settings.tokenizer}|references:{settings.combine}", _means(_each(outputs, score)))


def _chrf(outputs: Sequence[Output], settings: Settings) -> Scored:
    counts = _each(outputs, lambda one: chrf.counts(one.text, one.of.references))
    return Scored(chrf.SIGNATURE, [Column(np.array(counts), chrf.score)])


def _length(outputs: Sequence[Output], settings: Settings) -> Scored:
    spaced = settings.tokenizer != "unicode"
    values = [[len((one.text if spaced else unicode_words(one.text)).split())] for one in outputs]
    return Scored(f"length|tokens:{'white-space' if spaced else 'unicode'}", _means(values))


def _levenshtein(outputs: Sequence[Output], settings: Settings) -> Scored:
    nearest = _each(outputs, lambda one: min(distance(one.text, reference) for reference in one.of.references))
    moved = [np.nan if one.previous is None else distance(one.text, one.previous) for one in outputs]
    return Scored(SIGNATURE, [Column.mean_of(nearest), Column.mean_of(moved)])


def _novelty(outputs: Sequence[Output], settings: Settings) -> Scored:
    def score(one: Output) -> list[float]:
        if one.of.document is None:
            raise UserError(f"{one.of.where}: novelty needs the document. Give the documents with --documents.")
        return ngrams.novelty(one.text, one.of.document)

    return Scored(ngrams.NOVELTY_SIGNATURE, _means(_each(outputs, score)))


def _repetition(outputs: Sequence[Output], settings: Settings) -> Scored:
    return Scored(ngrams.REPETITION_SIGNATURE, _means(_each(outputs, lambda one: ngrams.repetition(one.text))))


def _ece(outputs: Sequence[Output], settings: Settings) -> Scored:
    for one in outputs:
        if one.choices is None:
            raise UserError(
                f"{one.of.where}: ece needs a version of the prediction with tokens and logprobs, "
                "as segre summarize writes it."
            )
    model = calibration.Calibration(settings.model)
    sums = np.array(
        _each(outputs, lambda one: one.choices and model.sums(one.text, one.choices, one.of.references, one.of.where))
    )
    measures = (calibration.ece, calibration.accuracy, calibration.confidence)
    return Scored(calibration.SIGNATURE, [Column(sums, measure) for measure in measures])


def _by_model(name: str, scorer: Any, outputs: Sequence[Output], settings: Settings, combine: str) -> Scored:
    """Scores each output against each of its references. `combine` is "max" or "mean"."""

    def pairs_of(one: Output) -> Iterator[tuple[str, str]]:
        for pair in ((one.text, reference) for reference in one.of.references):
            yield (" ".join(pair[0].split()), " ".join(pair[1].split())) if settings.join_lines else pair

    pairs, found = list(dict.fromkeys(pair for one in outputs for pair in pairs_of(one))), {}
    with console.progress(name, len(pairs)) as advance:
        for pair, scores in zip(pairs, scorer.stream(pairs), strict=True):
            found[pair] = np.atleast_1d(scores)
            advance()
    values = np.array([getattr(np, combine)([found[pair] for pair in pairs_of(one)], axis=0) for one in outputs])
    if cut := sum(map(scorer.is_cut, {text for pair in pairs for text in pair})):
        console.warn(f"{cut:,} texts are longer than the model of {name} can read, and were cut.")
    if any("\n" in text.strip() for pair in pairs for text in pair):
        console.say(f"{name} reads line breaks as tokens. To compare with a paper, use segre evaluate --join-lines.")
    if blank := sum(not all(text.strip() for text in (one.text, *one.of.references)) for one in outputs):
        console.warn(
            f"{blank:,} of the {len(outputs):,} texts are empty or have an empty reference. {name} counts them."
        )
    signature = f"{scorer.signature}|references:{combine}|lines:{'joined' if settings.join_lines else 'kept'}"
    return Scored(signature, _means(values), {f"{name}_truncated": cut})


def _bertscore(outputs: Sequence[Output], settings: Settings) -> Scored:
    scorer = BertScore(settings.bertscore_model, settings.bertscore_layer, rescale=settings.rescale)
    raw = _by_model("bertscore", scorer, outputs, settings, "max")
    return Scored(raw.signature, [Column.mean_of(100 * column.by_document) for column in raw.columns], raw.counts)


def _bartscore(outputs: Sequence[Output], settings: Settings) -> Scored:
    return _by_model("bartscore", BartScore(settings.bartscore_model), outputs, settings, "mean")


def _faithfulness(outputs: Sequence[Output], settings: Settings) -> Scored:
    for one in outputs:
        if one.of.document is None:
            raise UserError(f"{one.of.where}: faithfulness needs the document. Give the documents with --documents.")
    model, found = Entailment(settings.faithfulness_model), []
    documents = [(x or "", [one.text for one in own]) for x, own in groupby(outputs, lambda one: one.of.document)]
    with console.progress("faithfulness", len(documents)) as advance:
        for document, texts in documents:
            found += model.sentences(document, texts)
            advance()
    doubted = [[(sentence, p) for sentence, p in own if p < 1 / 2] for own in found]
    return Scored(model.signature, [Column.mean_of([100 * mean_support(own) for own in found])], doubted=doubted)


def _own(name: str) -> Metric:
    function = function_of_texts("--metrics", name)

    def score(outputs: Sequence[Output], settings: Settings) -> Scored:
        return Scored(
            name, _means(_each(outputs, lambda one: [function(one.of.document, one.text, one.of.references)]))
        )

    return Metric(score, {name: Measure(name, 3)}, "document if any")


# In the order in which they run, so that the quick ones meet bad input before any weights load.
METRICS = {
    "rouge": Metric(
        _rouge, {"rouge1": Measure("ROUGE-1"), "rouge2": Measure("ROUGE-2"), "rougeLsum": Measure("ROUGE-Lsum")}
    ),
    "rougel": Metric(_rouge_l, {"rougeL": Measure("ROUGE-L")}),
    "chrf": Metric(_chrf, {"chrf": Measure("chrF")}),
    "length": Metric(_length, {"words": Measure("words", 1, 0)}),
    "levenshtein": Metric(
        _levenshtein,
        {
            "levenshtein": Measure("distance to reference", 3, -1),
            "levenshtein_previous": Measure("distance to previous", 3, 0),
        },
    ),
    "novelty": Metric(_novelty, {f"novel{n}": Measure(f"novel {n}-grams", 2, 0) for n in ngrams.SIZES}, "document"),
    "repetition": Metric(_repetition, {f"repeated{n}": Measure(f"repeated {n}-grams", 2, -1) for n in ngrams.SIZES}),
    "ece": Metric(
        _ece,
        {"ece": Measure("ECE", 4, -1), "accuracy": Measure("accuracy", 4), "confidence": Measure("confidence", 4, 0)},
        "tokens",
    ),
    "bertscore": Metric(
        _bertscore,
        {
            "bertscore_precision": Measure("BERTScore P"),
            "bertscore_recall": Measure("BERTScore R"),
            "bertscore": Measure("BERTScore F1"),
        },
    ),
    "bartscore": Metric(_bartscore, {"bartscore": Measure("BARTScore-F", 3)}),
    "faithfulness": Metric(_faithfulness, {"faithfulness": Measure("faithfulness")}, "document"),
}
_SHIPPED = list(METRICS)
MEASURES = {key: measure for metric in METRICS.values() for key, measure in metric.measures.items()}


def parse_metrics(names: str) -> list[str]:
    """From names with commas between them. A module:function joins `METRICS`."""
    wanted = [name if ":" in name else name.lower() for part in names.split(",") if (name := part.strip())]
    for name in wanted or [names]:
        if ":" in name:
            METRICS[name] = _own(name)
            MEASURES.update(METRICS[name].measures)
        elif name not in (*_SHIPPED, "all"):
            raise UserError(f"Unknown metric {name or '(none given)'}. {suggestion(name, [*_SHIPPED, 'all'])}")
    return [one for name in wanted for one in (_SHIPPED if name == "all" else [name])]


def needed_fields(metrics: Iterable[str]) -> set[Field]:
    return {needs for name in metrics if (needs := METRICS[name].needs)}
