"""The scores of a sweep's points, as far as there are any."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segre_dist.files import read_record
from segre_dist.sweep.folder import Outcome, has_scores, read_outcome, untrained_folder
from segre_dist.sweep.grid import Point, Sweep

_RUN_VERSION = 1  # of the records in a run's folder


@dataclass(frozen=True)
class Result:
    label: str
    outcome: Outcome
    step: int | None = None  # of the kept model
    scores: dict[str, Any] | None = None  # of the test set, or of validation if there is no test set


def _finished(label: str, folder: Path, has_test_set: bool) -> Result:
    kept = read_record(folder / "model" / "selection.json", _RUN_VERSION)
    scores = read_record(folder / "scores.json", _RUN_VERSION) if has_test_set else kept["validation"]
    return Result(label, Outcome("finished"), kept["step"], scores)


def point_result(point: Point) -> Result:
    outcome = read_outcome(point)
    if outcome.status != "finished":
        return Result(point.label, outcome)
    return _finished(point.label, point.folder, bool(point.config.data.test))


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
            results.append(_finished(label, folder, bool(point.config.data.test)))
    return results
