"""What happened in training, from a stage's metrics.jsonl."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segre_dist.errors import UserError
from segre_dist.metrics.registry import MEASURES
from segre_dist.metrics.rouge import Rouge, mean_rouge
from segre_dist.metrics.scores import version_name
from segre_dist.readers.jsonl import read_rows
from segre_dist.report.page import Section
from segre_dist.report.plots import Plot, Series
from segre_dist.report.tables import Cell, Number, Table

Log = Sequence[Mapping[str, Any]]

_MOST_POINTS = 300


def read_log(path: Path) -> Log:
    """A run that is still going, or was killed, may have written only part of its last row."""
    rows = []
    try:
        for row in read_rows(path):
            if not isinstance(row.get(("step",)), int):
                raise UserError(f"{row.where}: step must be a whole number.")
            rows.append({**row.fields, "step": row.get(("step",))})
    except UserError:
        if sum(bool(line.strip()) for line in path.read_bytes().split(b"\n")[:-1]) > len(rows):
            raise
    return rows


def training_section(title: str, name: str, log: Log, kept_step: int | None) -> Section:
    """`name` begins the names of the section's files."""
    items: list[Table | Plot | str] = []
    window = -(-len(log) // _MOST_POINTS)
    averaged = f" Each point is the mean of up to {window} updates." if window > 1 else ""
    for prefix, caption in [
        ("loss", "The weighted loss, and its terms before weighting."),
        ("reward", "Each reward's expectation under the candidates' weights."),
    ]:
        keys = dict.fromkeys(key for row in log for key in row if key.startswith(prefix))
        if series := [_curve(log, key, window) for key in keys]:
            items.append(Plot(f"{name}_{prefix}", caption + averaged, "update", prefix, series))
    start = log[0].get("validation_at_start") if log else None
    validations = {0: start} if start else {}
    validations |= {row["step"]: row["validation"] for row in log if row.get("validation")}
    if validations:
        items += _validation(name, validations, kept_step)
        items += ["No update beat the start, so the kept model is the one from before this stage."] * (kept_step == 0)
    elif log:
        items.append("No validation has been logged.")
    return Section(title, items)


def _curve(log: Log, key: str, window: int) -> Series:
    points = np.array([(row["step"], row[key]) for row in log if key in row], np.float64)
    means = np.array([points[start : start + window].mean(0) for start in range(0, len(points), window)])
    return Series(key, *means.T.tolist())


def _validation(name: str, validations: Mapping[int, Any], kept_step: int | None) -> list[Table | Plot]:
    series = []
    for index in range(max(len(one["revisions"]) for one in validations.values())):
        found = {step: one["revisions"][index] for step, one in validations.items() if index < len(one["revisions"])}
        series.append(Series(version_name(index), list(found), list(map(mean_rouge, found.values()))))
    caption = "Validation: the mean of ROUGE-1, -2 and -Lsum."
    marks = {} if kept_step is None else {"kept model": kept_step}
    keys = [*Rouge._fields, "words"]
    rows: list[list[Cell]] = [
        [step, *(Number(one[key], digits=MEASURES[key].digits) for key in keys), "kept" * (step == kept_step)]
        for step, one in validations.items()
    ]
    header = ["update", *(MEASURES[key].label for key in keys), "model"]
    return [
        Plot(f"{name}_validation", caption, "update", "mean ROUGE", series, marks=marks),
        Table(f"{name}_validation", "Validation scores of the final texts", header, rows),
    ]
