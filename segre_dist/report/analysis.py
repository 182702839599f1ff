"""What the test set shows: scores by revision, calibration, and novel n-grams (Tables 2 and 4, and Figure 5)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from segre_dist.errors import UserError
from segre_dist.metrics import ngrams
from segre_dist.metrics.bootstrap import Difference, Estimate
from segre_dist.metrics.output import wordless_warnings
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.registry import MEASURES, METRICS
from segre_dist.metrics.rouge import Rouge
from segre_dist.metrics.scores import Scores, means, score, version_name
from segre_dist.metrics.settings import Settings
from segre_dist.report.page import Section
from segre_dist.report.plots import Plot, Series
from segre_dist.report.tables import Cell, Number, Table

Estimates = Mapping[str, Mapping[str, Estimate]]  # by row and measure

_DRAFT = version_name(0)
_HEADLINE = [*Rouge._fields, "bertscore", "bartscore", "faithfulness", "words", "levenshtein", "levenshtein_previous"]
_CALIBRATED = 500  # documents; aligning all of a large test set takes minutes


def number(found: Estimate | Difference, key: str) -> Number:
    """A cell with its interval, to the digits of the measure `key`."""
    return Number(found.value, found.low, found.high, MEASURES[key].digits)


def measures_table(
    name: str, caption: str, estimates: Mapping[str, Mapping[str, Estimate | Difference]], keys: Sequence[str]
) -> Table:
    keys = [key for key in keys if any(key in row for row in estimates.values())]
    rows: list[list[Cell]] = [
        [label, *(number(row[key], key) if key in row else None for key in keys)] for label, row in estimates.items()
    ]
    return Table(name, caption, ["text", *(MEASURES[key].label for key in keys)], rows)


def _series(label: str, x: Sequence[float], points: Sequence[Estimate | Difference]) -> Series:
    return Series(label, x, *([point[part] for point in points] for part in range(3)))


def _ends(scores: Scores) -> list[str]:
    """The labels of the first and the final texts. A plot with every revision is hard to read."""
    return list(dict.fromkeys([next(iter(scores.rows)), scores.final_label]))


def score_section(scores: Scores, estimates: Estimates) -> Section:
    caption = f"Means over {len(scores.predictions):,} test documents, with 95% intervals"
    items: list[Table | Plot | str] = [
        *wordless_warnings(means(scores)),
        measures_table("scores", caption, estimates, _HEADLINE),
    ]
    if scores.depth > 1:
        gains = scores.differences(_DRAFT)
        keys = [key for key in _HEADLINE if key in scores.final and not key.startswith("levenshtein")]
        header = ["text", *(part for key in keys for part in (MEASURES[key].label, f"p ({MEASURES[key].label})"))]
        rows: list[list[Cell]] = [
            [label, *(cell for key in keys for cell in (number(row[key], key), Number(row[key].p, digits=3)))]
            for label, row in gains.items()
        ]
        items.append(Table("gains", "Each revision minus the draft, with paired 95% intervals and tests", header, rows))
        steps = range(scores.depth)
        series = [
            _series(MEASURES[key].label, steps, [Estimate(0, 0, 0), *(gains[version_name(n)][key] for n in steps[1:])])
            for key in Rouge._fields
        ]
        items.append(Plot("gains", "What revising adds to the draft.", "revisions", "ROUGE minus the draft's", series))
        own = [_series("ROUGE-1", steps, [estimates[version_name(n)]["rouge1"] for n in steps])]
        items.append(Plot("scores", "ROUGE-1 after each revision.", "revisions", "ROUGE-1", own))
    return Section("Test scores", items)


def calibration_section(predictions: Sequence[Prediction], model: str | None, whole: bool) -> Section:
    """`model` is a folder with the vocabulary of the predictions. Unless `whole`, a sample is used."""
    title = "Calibration"
    if model is None:
        return Section(title, ["Calibration is left out, because the folder has no model/tokenizer.json."])
    chosen = np.random.default_rng(0).permutation(len(predictions))[: None if whole else _CALIBRATED]
    try:
        scores = score([predictions[index] for index in sorted(chosen.tolist())], ["ece"], Settings(model=model))
    except UserError as error:
        return Section(title, [f"Calibration is left out. {error}"])
    series = []
    for label in _ends(scores):
        tokens, correct, confidence = scores.rows[label]["ece"].statistics.sum(0)
        filled = tokens > 0
        series.append(Series(label, *((sums[filled] / tokens[filled]).tolist() for sums in (confidence, correct))))
    share = "all" if len(chosen) == len(predictions) else "a random"
    caption = f"Calibration of the tokens of {share} {len(chosen):,} test documents, with 95% intervals"
    reliability = "Reliability: a point for each tenth of confidence. Below the diagonal, the model is overconfident."
    return Section(
        title,
        [
            measures_table("calibration", caption, scores.estimates(), list(METRICS["ece"].measures)),
            Plot("reliability", reliability, "confidence", "accuracy", series, diagonal="calibrated"),
            scores.signatures["ece"],
        ],
    )


def ngram_section(scores: Scores, estimates: Estimates) -> Section:
    """The first reference of each document stands beside the model's texts."""
    metrics = [name for name in ("novelty", "repetition") if name in scores.signatures]
    references = [replace(one, text=one.references[0], versions=(), choices=()) for one in scores.predictions]
    [reference] = score(references, metrics).estimates().values()
    estimates = {**estimates, "reference": reference}
    items: list[Table | Plot | str] = []
    if "novelty" in metrics:
        keys, caption = list(METRICS["novelty"].measures), "Percentage of n-grams that the document lacks"
        shown = [*_ends(scores), "reference"]
        series = [_series(label, ngrams.SIZES, [estimates[label][key] for key in keys]) for label in shown]
        items += [
            measures_table("novelty", caption, estimates, keys),
            Plot("novelty", f"{caption}.", "n", "% novel", series),
        ]
    caption = "Percentage of n-grams that repeat an earlier one"
    return Section(
        "N-grams", [*items, measures_table("repetition", caption, estimates, list(METRICS["repetition"].measures))]
    )
