"""The scores of a sweep's points, as far as there are any."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Column
from segre_dist.metrics.predictions import read_predictions
from segre_dist.metrics.rouge import Rouge, mean_rouge
from segre_dist.metrics.scores import Columns, score
from segre_dist.report.tables import Number
from segre_dist.store.records import read_record
from segre_dist.sweep.folder import Outcome, has_scores, read_outcome, untrained_folder
from segre_dist.sweep.grid import Point, Sweep
from segre_dist.train.stage import RECORD_VERSION, SELECTION_FILE

AVERAGE = "average"  # of the three ROUGE scores

Numbers = dict[str, Number]  # by measure


@dataclass(frozen=True)
class Result:
    """On the test set, or on validation if there is no test set."""

    label: str
    outcome: Outcome
    step: int | None = None  # of the kept model
    final: Numbers = field(default_factory=dict)
    versions: list[Numbers] = field(default_factory=list)


def _finished(label: str, folder: Path, has_test_set: bool) -> Result:
    kept = read_record(folder / "model" / SELECTION_FILE, RECORD_VERSION)
    if has_test_set:
        scores = score(read_predictions(folder / "predictions.jsonl"), ["rouge", "levenshtein", "repetition"])
        rows = [_with_intervals(columns) for columns in (scores.final, *map(scores.after, range(scores.depth)))]
    elif validation := kept["validation"]:
        rows = [_means(means) for means in (validation, *validation["revisions"])]
    else:
        rows = [{}]
    return Result(label, Outcome("finished"), kept["step"], rows[0], rows[1:])


def _with_intervals(columns: Columns) -> Numbers:
    average = Column.mean_of(mean_rouge({name: columns[name].by_document for name in Rouge._fields}))
    return {key: Number(*found) for key, found in bootstrap.estimates({**columns, AVERAGE: average}).items()}


def _means(means: dict[str, Any]) -> Numbers:
    return {**{key: Number(means[key]) for key in (*Rouge._fields, "words")}, AVERAGE: Number(mean_rouge(means))}


def point_result(point: Point) -> Result:
    outcome = read_outcome(point)
    if outcome.status != "finished":
        return Result(point.label, outcome)
    return _finished(point.label, point.folder, point.config.data.has("test"))


def untrained_results(sweep: Sweep) -> list[Result]:
    """One for each model that points start from. With several, each is named after its first point."""
    first_points: dict[Path, Point] = {}
    for point in sweep.points:
        first_points.setdefault(untrained_folder(sweep, point), point)
    results = []
    for folder, point in first_points.items():
        if has_scores(point.config.changed(output_dir=str(folder))):
            label = "MLE only" if point.config.for_mle() else "untrained"
            label += f" ({point.label})" if len(first_points) > 1 else ""
            results.append(_finished(label, folder, point.config.data.has("test")))
    return results
