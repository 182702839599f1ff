"""A sweep's table and plot."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from segre_dist import console
from segre_dist.metrics.evaluation import version_name
from segre_dist.metrics.rouge import Rouge
from segre_dist.report.page import Section, write_page
from segre_dist.report.plots import Plot, Series
from segre_dist.report.tables import Cell, Number, Table, cell_parts
from segre_dist.sweep.folder import read_sweep
from segre_dist.sweep.grid import Point, Sweep, label_of
from segre_dist.sweep.results import Result, point_result, untrained_results

_AVERAGE = "mean of ROUGE-1, -2 and -Lsum"
_LOG_SPAN = 10  # values that span more than this factor get a logarithmic axis


def write_sweep_report(folder: Path) -> Path:
    """Also prints the table."""
    sweep = read_sweep(folder)
    results, untrained = [point_result(point) for point in sweep.points], untrained_results(sweep)
    table = _table(sweep, [*results, *untrained])
    failures = [f"{one.label} failed: {one.outcome.reason}" for one in results if one.outcome.status == "failed"]
    console.show_table(table.header, ([cell_parts(cell)[0] for cell in row] for row in table.rows))
    for failure in failures:
        console.show(failure)
    scored = [(point, one.scores) for point, one in zip(sweep.points, results, strict=True) if one.scores]
    levels = {one.label: _average(one.scores) for one in untrained if one.scores}
    plots = [_plot(sweep, scored, levels)] if scored else []
    return write_page(folder, sweep.title, [Section("Results", [table, *plots]), Section("Failures", failures)])


def _average(scores: dict[str, Any]) -> float:
    return fmean(scores[name] for name in Rouge._fields)


def _table(sweep: Sweep, results: Sequence[Result]) -> Table:
    rows: list[list[Cell]] = []
    for one in results:
        versions = {one.label: one.scores}
        if sweep.by_revision and one.scores and len(one.scores["revisions"]) > 1:
            versions = {f"{one.label}, {version_name(n)}": means for n, means in enumerate(one.scores["revisions"])}
        for label, means in versions.items():
            numbers: list[Cell] = [None] * 4
            if means:
                numbers = [*(Number(means[name]) for name in Rouge._fields), Number(means["words"], digits=1)]
            rows.append([label, one.outcome.status, one.step, *numbers])
    split = "test" if sweep.points[0].config.data.test else "validation"
    caption = f"{sweep.title}. Scores on the {split} set, of each point's best trained step."
    return Table("sweep", caption, ["point", "status", "step", "ROUGE-1", "ROUGE-2", "ROUGE-Lsum", "words"], rows)


def _plot(sweep: Sweep, scored: Sequence[tuple[Point, dict[str, Any]]], levels: dict[str, float]) -> Plot:
    """The x axis has the revisions, or else the grid's last key, or else the points' names."""
    axis = "revisions" if sweep.by_revision else next(reversed(sweep.points[0].values), "")
    lines: defaultdict[str, list[tuple[str, float]]] = defaultdict(list)
    for point, scores in scored:
        if sweep.by_revision:
            lines[point.label] = [(str(n), _average(means)) for n, means in enumerate(scores["revisions"])]
        else:
            others = {key: value for key, value in point.values.items() if key != axis}
            name = label_of(point.variant, others) if axis else ""
            lines[name or "trained"].append((point.values.get(axis, point.variant), _average(scores)))
    try:
        numeric = {name: sorted((float(x), y) for x, y in line) for name, line in lines.items()}
    except ValueError:
        series = [Series(name, *zip(*line, strict=True)) for name, line in lines.items()]
        return Plot("sweep", sweep.title, axis, _AVERAGE, series, levels=levels)
    places = [x for line in numeric.values() for x, _ in line]
    series = [Series(name, *zip(*line, strict=True)) for name, line in numeric.items()]
    log_x = 0 < _LOG_SPAN * min(places) < max(places)
    return Plot("sweep", sweep.title, axis, _AVERAGE, series, log_x, levels, sweep.marks)
