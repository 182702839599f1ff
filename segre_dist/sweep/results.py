"""Whether each point has a result for its settings and inputs as they are now, and its scores."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from segre_dist.config import Config
from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Column
from segre_dist.metrics.registry import MEASURES
from segre_dist.metrics.rouge import Rouge, mean_rouge
from segre_dist.pipeline.run import why_outdated
from segre_dist.readers.jsonl import read_rows
from segre_dist.recipe import load_config
from segre_dist.report.run import write_run_report
from segre_dist.report.tables import Number
from segre_dist.store.run_folder import RunFolder
from segre_dist.sweep.grid import Point, Sweep
from segre_dist.sweep.sharing import untrained

AVERAGE = "average"  # of the three ROUGE scores

Numbers = dict[str, Number]  # by measure


class Outcome(NamedTuple):
    status: Literal["finished", "failed", "unfinished", "outdated"]
    reason: str = ""


def _checked(config: Config) -> Outcome:
    return Outcome("outdated", reason) if (reason := why_outdated(config)) else Outcome("finished")


def read_outcome(point: Point) -> Outcome:
    stored = point.folder.outcome.read() or {"status": "unfinished", "reason": ""}
    return _checked(point.config) if stored["status"] == "finished" else Outcome(stored["status"], stored["reason"])


def untrained_config(sweep: Sweep, point: Point) -> Config:
    """Points differ in settings that a run records. One that has begun keeps those of the point that began it."""
    folder = RunFolder(sweep.folder.shared / point.shared["untrained"])
    config = load_config(str(folder.config)) if folder.config.exists() else untrained(point.config)
    return config.changed(output_dir=str(folder.path))


def untrained_outcome(sweep: Sweep, point: Point) -> Outcome:
    folder = RunFolder((config := untrained_config(sweep, point)).folder)
    record = folder.scores if config.data.has("test") else folder.training
    return _checked(config) if record.path.exists() else Outcome("unfinished")


@dataclass(frozen=True)
class Result:
    """On the test set, or on validation if there is no test set."""

    label: str
    outcome: Outcome
    step: int | None = None  # of the kept model
    final: Numbers = field(default_factory=dict)
    versions: list[Numbers] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)  # of its test scores, or else of its training


def result_of(label: str, config: Config, outcome: Outcome) -> Result:
    if outcome.status != "finished":
        return Result(label, outcome)
    folder = RunFolder(config.folder)
    kept = folder.selection.read()
    if config.data.has("test"):
        if not folder.documents.exists():
            write_run_report(folder.path)
        documents = [[row.fields, *row.fields["revisions"]] for row in read_rows(folder.documents)]
        rows = [_with_intervals(version) for version in zip(*documents, strict=True)]
    elif validation := kept["validation"]:
        rows = [_means(means) for means in (validation, *validation["revisions"])]
    else:
        rows = [{}]
    return Result(label, outcome, kept["step"], rows[0], rows[1:], folder.scores.read() or folder.training.read())


def _with_intervals(documents: tuple[Any, ...]) -> Numbers:
    columns = {key: Column.mean_of([one[key] for one in documents]) for key in MEASURES if key in documents[0]}
    average = Column.mean_of(mean_rouge({name: columns[name].by_document for name in Rouge._fields}))
    return {key: Number(*found) for key, found in bootstrap.estimates({**columns, AVERAGE: average}).items()}


def _means(means: dict[str, Any]) -> Numbers:
    return {**{key: Number(means[key]) for key in (*Rouge._fields, "words")}, AVERAGE: Number(mean_rouge(means))}


def untrained_results(sweep: Sweep) -> list[Result]:
    """One for each model that points start from. With several, each is named after its first point."""
    first_points, results = {point.shared["untrained"]: point for point in sweep.points[::-1]}, []
    for point in (point for point in sweep.points if first_points[point.shared["untrained"]] is point):
        if (outcome := untrained_outcome(sweep, point)).status != "unfinished":
            label = "MLE only" if point.config.for_mle() else "untrained"
            label += f" ({point.label})" if len(first_points) > 1 else ""
            results.append(result_of(label, untrained_config(sweep, point), outcome))
    return results
