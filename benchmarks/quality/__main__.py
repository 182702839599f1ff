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
READING = Path(__file__).with_name("reading.parquet")  # model-labelled: a row for each system, document and version
_LABELS = [("false", "false sentences in 100 summaries", 100), ("incoherent", "incoherent summaries in 100", 100)]
_LABELS += [("rating", "rating, 1 to 5", 1)]
_DRAFT, _ONE, _TWO = "SeGRe, draft", "SeGRe, 1 revision", "SeGRe, 2 revisions"
_MBR = "SeGRe, MBR of 4 drafts"

# For each experiment: the file and version of each row, and the pairs of rows to compare.
_EDITS = {"draft": ("edits", 0), "1 edit": ("edits", 1), "2 edits": ("edits", 2), "3 edits": ("edits", 3)}
_EDITS |= {"MBR over the samples": ("mbr_samples", 0)}
_TLDR = {"SciTLDR, draft": ("scitldr", 0), "SciTLDR, 3 edits": ("scitldr", 3)}
_TRAINED = {"BART": ("bart", 0), "BART in fp32": ("bart_float32", 0), "MLE": ("mle", 0), "BRIO": ("brio", 0)}
_TRAINED |= {label: ("segre", version) for version, label in enumerate((_DRAFT, _ONE, _TWO))} | {_MBR: ("segre_mbr", 0)}


def _against_the_first(rows: dict[str, tuple[str, int]]) -> list[tuple[str, str]]:
    first, *others = rows
    return [(label, first) for label in others]


_EXPERIMENTS = [
    (_EDITS | _TLDR, _against_the_first(_EDITS) + _against_the_first(_TLDR)),
    (
        _TRAINED,
        _against_the_first(_TRAINED)
        + [(a, b) for b in ("MLE", "BRIO") for a in (_DRAFT, _TWO)]
        + [(a, _DRAFT) for a in (_ONE, _TWO, _MBR)],
    ),
]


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
    return [table for experiment in _EXPERIMENTS for table in _tables(scores, *experiment) if table.rows]


def reading() -> Table:
    """Per 100 documents, and the mean rating."""
    labels, rows = pq.read_table(READING).to_pylist(), []
    for system, data in (("edits", "CNN/DailyMail"), ("scitldr", "SciTLDR")):
        for key, name, scale in _LABELS:
            own = sorted((x for x in labels if x["system"] == system), key=itemgetter("id"))
            draft, edited = (Column.mean_of([scale * x[key] for x in own if x["version"] == n]) for n in (0, 3))
            gap, places = bootstrap.differences({key: (edited, draft)})[key], 2 if scale == 1 else 0
            interval = "{:.{n}f} [{:.{n}f}, {:.{n}f}]".format(*gap[:3], n=places)
            rows.append([data, name, *(f"{x.value:.{places}f}" for x in (draft, edited)), interval])
    return Table(
        "", "Model-labelled, with paired 95% intervals:", ["data", "label", "draft", "3 edits", "change"], rows
    )


def _tables(
    scores: list[dict[str, Any]], places: dict[str, tuple[str, int]], pairs: list[tuple[str, str]]
) -> list[Table]:
    rows = {label: columns for label, place in places.items() if (columns := _columns(scores, *place))}
    means = {label: bootstrap.estimates(columns) for label, columns in rows.items()}
    gaps = {
        f"{a} \u2212 {b}": bootstrap.differences(
            {key: (x, rows[b][key]) for key, x in rows[a].items() if key in rows[b]}
        )
        for a, b in pairs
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
    found = [*tables(SCORES), reading()] if options.store or options.folder == SCORES else tables(options.folder)
    print("\n".join(table.markdown() for table in found), end="")
