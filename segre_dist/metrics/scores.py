"""The scores of each document: for the draft, each revision, the final text and a baseline."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from segre_dist.config import Combine, WordSplitter
from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Column, Difference, Estimate
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.registry import METRICS, Output, rouge_tokenizer
from segre_dist.metrics.rouge import has_words
from segre_dist.metrics.settings import Settings

Columns = dict[str, Column]  # by measure, such as rouge1

FINAL, BASELINE = "prediction", "baseline"


def version_name(index: int) -> str:
    return f"revision {index}" if index else "draft"


@dataclass(frozen=True)
class Scores:
    predictions: Sequence[Prediction]
    # By label: each version, then FINAL unless the final texts are the last version, then BASELINE if there is one.
    rows: Mapping[str, Columns]
    depth: int  # the number of versions
    signatures: Mapping[str, str]  # by metric
    counts: Mapping[str, int]
    doubted: Sequence[Sequence[tuple[str, float]]] = ()  # with faithfulness: of each final text

    @property
    def final_label(self) -> str:
        return FINAL if FINAL in self.rows else version_name(self.depth - 1)

    @property
    def final(self) -> Columns:
        return self.rows[self.final_label]

    def after(self, revisions: int) -> Columns:
        """The scores after so many revisions, also where revising stopped earlier."""
        return self.rows[version_name(min(revisions, self.depth - 1))] if self.depth else self.final

    def only(self, metric: str) -> Self:
        """With length."""
        keys, names = [*METRICS[metric].measures, "words"], (metric, "length")
        rows = {label: {key: row[key] for key in keys} for label, row in self.rows.items()}
        return replace(self, rows=rows, signatures={name: self.signatures[name] for name in names})

    def estimates(self, seed: int = 0) -> dict[str, dict[str, Estimate]]:
        """By row and measure."""
        columns = {(label, key): column for label, row in self.rows.items() for key, column in row.items()}
        found = bootstrap.estimates(columns, seed)
        return {label: {key: found[label, key] for key in row} for label, row in self.rows.items()}

    def differences(self, against: str, seed: int = 0) -> dict[str, dict[str, Difference]]:
        """Each other row minus the row `against`, in the measures that both have."""
        base = self.rows[against]
        shared = {label: [key for key in row if key in base] for label, row in self.rows.items() if label != against}
        pairs = {(label, key): (self.rows[label][key], base[key]) for label, keys in shared.items() for key in keys}
        found = bootstrap.differences(pairs, seed)
        return {label: {key: found[label, key] for key in keys} for label, keys in shared.items()}


def score(
    predictions: Iterable[Prediction],
    metrics: Collection[str] = ("rouge",),
    settings: Settings | None = None,
    baseline: Sequence[Prediction] | None = None,
) -> Scores:
    """Length is always among the metrics. `baseline` has the same documents in the same order."""
    predictions, settings = [one.unmarked() for one in predictions], settings or Settings()
    tokenizer = rouge_tokenizer(predictions, settings)
    settings = replace(settings, tokenizer=tokenizer)
    depth = max(len(one.versions) for one in predictions) if all(one.versions for one in predictions) else 0
    grid = {version_name(index): [_version(one, index) for one in predictions] for index in range(depth)}
    if not depth or any(one.text != one.versions[-1] for one in predictions):
        grid[FINAL] = [_final(one) for one in predictions]
    if baseline is not None:
        grid[BASELINE] = [_final(one.unmarked()) for one in baseline]
    # A document's texts stand together, so that metrics can share their work on its references.
    outputs = [output for document in zip(*grid.values(), strict=True) for output in document]

    rows: dict[str, Columns] = {label: {} for label in grid}
    signatures: dict[str, str] = {}
    counts: dict[str, int] = {}
    doubted: Sequence[Sequence[tuple[str, float]]] = ()
    for name, metric in METRICS.items():
        if name in metrics or name == "length":
            scored = metric.score(outputs, settings)
            signatures[name] = scored.signature
            counts.update(scored.counts)
            doubted = scored.doubted[len(grid) - 1 - (baseline is not None) :: len(grid)] or doubted
            for key, column in zip(metric.measures, scored.columns, strict=True):
                for index, row in enumerate(rows.values()):
                    if not np.isnan(statistics := column.statistics[index :: len(grid)]).any():
                        row[key] = Column(np.ascontiguousarray(statistics), column.value_of)
    if "rouge" in metrics:
        counts["predictions_without_words"] = sum(not has_words(one.text, tokenizer) for one in predictions)
        counts["references_without_words"] = sum(
            not has_words(" ".join(one.references), tokenizer) for one in predictions
        )
        if baseline is not None:
            counts["baselines_without_words"] = sum(not has_words(one.text, tokenizer) for one in baseline)
    return Scores(predictions, rows, depth, signatures, counts, doubted)


def _version(one: Prediction, index: int) -> Output:
    own, before = (min(place, len(one.versions) - 1) for place in (index, index - 1))
    choices = one.choices[own] if one.choices else None
    return Output(one.versions[own], one, one.versions[before] if index else None, choices)


def _final(one: Prediction) -> Output:
    choices = dict(zip(one.versions, one.choices, strict=False))
    return Output(one.text, one, choices=choices.get(one.text))


def evaluate(
    predictions: Iterable[Prediction],
    split: bool = True,
    tokenizer: WordSplitter | None = None,
    combine: Combine = "pooled",
) -> dict[str, Any]:
    """The `means` of ROUGE and length."""
    return means(score(predictions, ["rouge"], Settings(split, tokenizer, combine)))


def means(scores: Scores) -> dict[str, Any]:
    """The final texts' means at the top level, and those of the draft and each revision under `revisions`."""

    def values(columns: Columns) -> dict[str, float]:
        return {key: column.value for key, column in columns.items()}

    return {
        **values(scores.final),
        "documents": len(scores.predictions),
        **scores.counts,
        "revisions": [values(scores.after(index)) for index in range(scores.depth)],
        "signature": " ".join(text for name, text in scores.signatures.items() if name != "length"),
    }
