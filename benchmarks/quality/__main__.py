"""Prints the tables of docs/results.md from the stored scores, or from a folder of `segre evaluate`'s output."""

import argparse
from operator import itemgetter
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Column
from segre_dist.metrics.scores import Columns
from segre_dist.readers.jsonl import read_rows
from segre_dist.report.analysis import measures_table
from segre_dist.report.tables import Table

SCORES = Path(__file__).with_name("scores.parquet")  # a row for each system, document and version
_KEYS = ("rouge1", "rouge2", "rougeLsum", "bertscore", "words")
_DRAFT, _ONE, _TWO = "SeGRe, draft", "SeGRe, 1 revision", "SeGRe, 2 revisions"
_MBR = "SeGRe, MBR of 4 drafts"
# Each row's file and version.
_ROWS = {"BART": ("bart", 0), "BART in fp32": ("bart_float32", 0), "MLE": ("mle", 0), "BRIO": ("brio", 0)}
_ROWS |= {label: ("segre", version) for version, label in enumerate((_DRAFT, _ONE, _TWO))}
_ROWS |= {_MBR: ("segre_mbr", 0)}
_PAIRS = [(label, "BART") for label in list(_ROWS)[1:]]
_PAIRS += [(a, b) for b in ("MLE", "BRIO") for a in (_DRAFT, _TWO)] + [(a, _DRAFT) for a in (_ONE, _TWO, _MBR)]


def read_scores(path: Path) -> list[dict[str, Any]]:
    if path.is_file():
        return pq.read_table(path).to_pylist()
    return [
        {"system": file.stem, "id": row.fields["id"], "version": version} | {key: scores.get(key) for key in _KEYS}
        for file in sorted(path.glob("*.jsonl"))
        for row in read_rows(file)
        for version, scores in enumerate(row.fields["revisions"])
    ]


def _columns(scores: list[dict[str, Any]], system: str, version: int) -> Columns:
    """A document whose revising ended earlier counts with its last version."""
    own = (one for one in scores if one["system"] == system and one["version"] <= version)
    last = list({one["id"]: one for one in sorted(own, key=itemgetter("id", "version"))}.values())
    return {key: Column.mean_of([one[key] for one in last]) for key in _KEYS if last and last[0][key] is not None}


def tables(path: Path) -> list[Table]:
    """Of the rows that are there. A measure that a row lacks leaves an empty cell."""
    scores = read_scores(path)
    rows = {label: columns for label, place in _ROWS.items() if (columns := _columns(scores, *place))}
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
    parser.add_argument("--store", action="store_true", help="put the folder's systems into the stored scores")
    options = parser.parse_args()
    if options.store:
        new = read_scores(options.folder)
        systems = {one["system"] for one in new}
        kept = [one for one in read_scores(SCORES) if one["system"] not in systems]
        pq.write_table(pa.Table.from_pylist(kept + new), SCORES, compression="zstd")
    print("\n".join(table.markdown() for table in tables(SCORES if options.store else options.folder)), end="")
