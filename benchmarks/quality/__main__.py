"""Prints the tables of docs/results.md from the files that `segre evaluate --output` wrote for each row."""

import argparse
from pathlib import Path
from typing import Any

from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Column
from segre_dist.metrics.scores import Columns
from segre_dist.readers.jsonl import read_rows
from segre_dist.report.analysis import measures_table
from segre_dist.report.tables import Table

SCORES = Path(__file__).with_name("scores")
_KEYS = ("rouge1", "rouge2", "rougeLsum", "bertscore", "words")
_DRAFT, _ONE, _TWO = "SeGRe, draft", "SeGRe, 1 revision", "SeGRe, 2 revisions"
_MBR = "SeGRe, MBR of 4 drafts"
# Each row's file and version.
_ROWS = {"BART": ("bart", 0), "BART in fp32": ("bart_float32", 0), "MLE": ("mle", 0), "BRIO": ("brio", 0)}
_ROWS |= {label: ("segre", version) for version, label in enumerate((_DRAFT, _ONE, _TWO))}
_ROWS |= {_MBR: ("segre_mbr", 0)}
_PAIRS = [(label, "BART") for label in list(_ROWS)[1:]]
_PAIRS += [(a, b) for b in ("MLE", "BRIO") for a in (_DRAFT, _TWO)] + [(a, _DRAFT) for a in (_ONE, _TWO, _MBR)]


def _columns(path: Path, version: int) -> Columns:
    rows = sorted((row.fields for row in read_rows(path)), key=lambda fields: fields["id"])
    scores = [row["revisions"][min(version, len(row["revisions"]) - 1)] for row in rows]
    return {key: Column.mean_of([one[key] for one in scores]) for key in _KEYS if key in scores[0]}


def tables(folder: Path) -> list[Table]:
    """Of the rows that the folder has. A measure that a row lacks leaves an empty cell."""
    paths = {label: (folder / f"{name}.jsonl", version) for label, (name, version) in _ROWS.items()}
    rows = {label: _columns(path, version) for label, (path, version) in paths.items() if path.exists()}
    means = {label: bootstrap.estimates(columns) for label, columns in rows.items()}
    gaps = {
        f"{a} \u2212 {b}": bootstrap.differences(
            {key: (x, rows[b][key]) for key, x in rows[a].items() if key in rows[b]}
        )
        for a, b in _PAIRS
        if a in rows and b in rows
    }
    parts: dict[str, dict[str, Any]] = {
        "Means, with 95% intervals:": means,
        "Differences, with paired 95% intervals:": gaps,
    }
    return [measures_table("", caption, found, _KEYS) for caption, found in parts.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=SCORES)
    print("\n".join(table.markdown() for table in tables(parser.parse_args().folder)), end="")
