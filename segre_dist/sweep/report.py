"""A sweep's table and plot."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from segre_dist import console
from segre_dist.data.overlap import overlap_warnings
from segre_dist.metrics.registry import MEASURES
from segre_dist.metrics.rouge import Rouge
from segre_dist.metrics.scores import version_name
from segre_dist.report.page import Section, write_page
from segre_dist.report.plots import Plot, Series
from segre_dist.report.tables import Cell, Number, Table, cell_parts
from segre_dist.store.run_folder import RunFolder
from segre_dist.sweep.folder import read_sweep
from segre_dist.sweep.grid import Point, Sweep, label_of
from segre_dist.sweep.results import AVERAGE, Outcome, Result, read_outcome, result_of, untrained_results

_Y_LABEL = "mean of ROUGE-1, -2 and -Lsum"
_PRINTED_COLUMNS = 7  # those that fit a terminal
_LOG_SPAN = 10  # values that span more than this factor get a logarithmic axis


def write_sweep_report(folder: Path, outcomes: Sequence[Outcome] = ()) -> Path:
    """Also prints the table."""
    sweep = read_sweep(folder)
    pairs = zip(sweep.points, outcomes or map(read_outcome, sweep.points), strict=True)
    results, untrained = (
        [result_of(point.label, point.config, outcome) for point, outcome in pairs],
        untrained_results(sweep),
    )
    table = _table(sweep, everyone := [*results, *untrained])
    failures = [f"{one.label} {one.outcome.status}: {one.outcome.reason}" for one in everyone if one.outcome.reason]
    warnings = _warnings(everyone)
    printed = ([cell_parts(cell)[0] for cell in row[:_PRINTED_COLUMNS]] for row in table.rows)
    console.show_table(table.header[:_PRINTED_COLUMNS], printed)
    for line in [*warnings, *failures]:
        console.show(line)
    scored = [(point, one) for point, one in zip(sweep.points, results, strict=True) if one.final]
    levels = {one.label: one.final[AVERAGE].value for one in untrained if one.final}
    plots = [_plot(sweep, scored, levels)] if scored else []
    return write_page(
        RunFolder(folder),
        sweep.title,
        [Section("Warnings", warnings), Section("Results", [table, *plots]), Section("Failures", failures)],
    )


def _warnings(results: Sequence[Result]) -> list[str]:
    found = [line for one in results for line in overlap_warnings(one.record.get("overlap", {}))]
    test_sets = {one.record["stamp"]["the test data's hash"] for one in results if "stamp" in one.record}
    return list(dict.fromkeys(found)) + ["The rows differ in their test data, or in its tokens."] * (len(test_sets) > 1)


def _table(sweep: Sweep, results: Sequence[Result]) -> Table:
    has_test_set = sweep.points[0].config.data.has("test")
    more = ["levenshtein", "levenshtein_previous"] if sweep.by_revision else ["repeated2", "repeated3"]
    measures = {key: MEASURES[key] for key in [*Rouge._fields, "words", *(more if has_test_set else [])]}
    rows: list[list[Cell]] = []
    for one in results:
        versions = {one.label: one.final}
        if sweep.by_revision and len(one.versions) > 1:
            versions = {f"{one.label}, {version_name(n)}": numbers for n, numbers in enumerate(one.versions)}
        for label, numbers in versions.items():
            cells = [replace(numbers[key], digits=x.digits) if key in numbers else None for key, x in measures.items()]
            rows.append([label, one.outcome.status, one.step, *cells])
    split = "test set, with 95% bootstrap intervals" if has_test_set else "validation set"
    caption = f"{sweep.title}. Each point's kept step, scored on the {split}."
    return Table("sweep", caption, ["point", "status", "step", *(one.label for one in measures.values())], rows)


def _plot(sweep: Sweep, scored: Sequence[tuple[Point, Result]], levels: dict[str, float]) -> Plot:
    """The x axis has the revisions, or else the grid's last key, or else the points' names."""
    axis = "revisions" if sweep.by_revision else next(reversed(sweep.points[0].values), "")
    lines: defaultdict[str, dict[str, Number]] = defaultdict(dict)
    for point, result in scored:
        if sweep.by_revision:
            lines[point.label] = {str(n): numbers[AVERAGE] for n, numbers in enumerate(result.versions)}
        else:
            others = {key: value for key, value in point.values.items() if key != axis}
            name = label_of(point.variant, others) if axis else ""
            lines[name or "trained"][point.values.get(axis, point.variant)] = result.final[AVERAGE]
    try:
        numeric = {name: {float(x): line[x] for x in sorted(line, key=float)} for name, line in lines.items()}
    except ValueError:
        return Plot("sweep", sweep.title, axis, _Y_LABEL, list(map(_series, lines.items())), levels=levels)
    places = [x for line in numeric.values() for x in line]
    log_x = 0 < _LOG_SPAN * min(places) < max(places)
    return Plot("sweep", sweep.title, axis, _Y_LABEL, list(map(_series, numeric.items())), log_x, levels, sweep.marks)


def _series(line: tuple[str, dict[Any, Number]]) -> Series:
    name, points = line
    low, high = (
        [end for one in points.values() if (end := getattr(one, side)) is not None] for side in ("low", "high")
    )
    ends = (low, high) if len(low) == len(points) else ()
    return Series(name, list(points), [one.value for one in points.values()], *ends)
