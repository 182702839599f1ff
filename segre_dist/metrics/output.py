"""Scores as users get them: tables, one JSON object, and a file with each document's scores."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from segre_dist import __version__, console
from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Difference, Estimate
from segre_dist.metrics.registry import MEASURES, METRICS
from segre_dist.metrics.rouge import Rouge
from segre_dist.metrics.scores import BASELINE, FINAL, Scores, means, version_name
from segre_dist.readers.jsonl import write_rows
from segre_dist.store.atomic import atomic_file
from segre_dist.store.records import digest

VERSION = 1  # of the JSON object, and of each row of the file


def provenance(scores: Scores) -> dict[str, Any]:
    """What two people compare first when their numbers differ."""
    uses_model = {"bertscore", "bartscore", "faithfulness"} & scores.signatures.keys()
    packages = {name: version(name) for name in ["nltk", "numpy", *(["torch", "transformers"] if uses_model else [])]}
    return {
        "hashes": {
            "predictions": digest([one.text for one in scores.predictions]),
            "references": digest([one.references for one in scores.predictions]),
        },
        "packages": {"segre-dist": __version__, **packages},
    }


def as_json(scores: Scores, seed: int) -> dict[str, Any]:
    estimates = scores.estimates(seed)
    differences = scores.differences(BASELINE, seed) if BASELINE in scores.rows else {}

    def row(label: str) -> dict[str, Any]:
        found: dict[str, Any] = {key: one.value for key, one in estimates[label].items()}
        found["intervals"] = {key: [one.low, one.high] for key, one in estimates[label].items()}
        if label in differences:
            found["differences"] = {key: one._asdict() for key, one in differences[label].items()}
        return found

    return {
        "version": VERSION,
        **means(scores),
        **row(scores.final_label),
        "revisions": [row(version_name(index)) for index in range(scores.depth)],
        **({BASELINE: row(BASELINE)} if differences else {}),
        "signatures": {**scores.signatures, "interval": bootstrap.signature(seed)},
        **provenance(scores),
    }


def show(scores: Scores, seed: int) -> None:
    estimates = scores.estimates(seed)
    differences = scores.differences(BASELINE, seed) if BASELINE in scores.rows else {}
    for keys in _groups(scores):
        _show_table("", keys, estimates)
        if differences:
            _show_table("minus baseline", keys, differences)
    count = len(scores.predictions)
    console.show(f"{count:,} document{'s' * (count != 1)}; +- is half the width of the 95% interval")
    for signature in [*scores.signatures.values(), bootstrap.signature(seed)]:
        console.show(signature)


def _groups(scores: Scores) -> list[list[str]]:
    """The measures of each table. Length goes with the first."""
    groups = [list(METRICS[name].measures) for name in scores.signatures if name != "length"] or [[]]
    return [[*groups[0], "words"], *groups[1:]]


def _show_table(title: str, keys: Sequence[str], rows: Mapping[str, Mapping[str, Estimate | Difference]]) -> None:
    def cell(found: Estimate | Difference | None, digits: int) -> str:
        if found is None:
            return ""
        spread = f"+-{(found.high - found.low) / 2:.{digits}f}"
        if isinstance(found, Difference):
            return f"{found.value:+z.{digits}f} {spread}\np={found.p:.3f}"
        return f"{found.value:.{digits}f} {spread}"

    keys = [key for key in keys if any(key in row for row in rows.values())]
    console.show_table(
        [title, *(MEASURES[key].label for key in keys)],
        ([label, *(cell(row.get(key), MEASURES[key].digits) for key in keys)] for label, row in rows.items()),
    )
    console.show()


def document_rows(scores: Scores) -> Iterator[dict[str, Any]]:
    """Laid out like the JSON object. A document without an id has its position from 0."""
    values = {
        label: {key: column.by_document.tolist() for key, column in row.items()} for label, row in scores.rows.items()
    }
    for position, one in enumerate(scores.predictions):
        own = {label: {key: column[position] for key, column in row.items()} for label, row in values.items()}
        yield {
            "version": VERSION,
            "id": str(position) if one.id is None else one.id,
            **own[scores.final_label],
            "revisions": [own[version_name(index)] for index in range(scores.depth)],
            **({BASELINE: own[BASELINE]} if BASELINE in own else {}),
        }


def write_documents(scores: Scores, path: Path) -> None:
    with atomic_file(path) as partial, partial.open("w") as stream:
        write_rows(stream, document_rows(scores))


def wordless_warnings(scores: Mapping[str, Any]) -> list[str]:
    any_script = "tokens:unicode|sentences" in scores["signature"]
    kind, hint = ("", "") if any_script else ("ASCII ", " For other scripts, use segre evaluate --tokenizer unicode.")
    return [
        f"{count} of {scores['documents']} {side} have no {kind}letter or digit, so ROUGE scores them 0.{hint}"
        for side in ("predictions", "references", "baselines")
        if (count := scores.get(f"{side}_without_words"))
    ]


def warn_of_wordless(scores: Mapping[str, Any]) -> None:
    for note in wordless_warnings(scores):
        console.warn(note)


def score_rows(scores: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """A labelled row for each version, and one for the final texts unless they are the last version."""
    rows = [(version_name(index), values) for index, values in enumerate(scores["revisions"])]
    is_last = bool(rows) and rows[-1][1].items() <= scores.items()
    return rows if is_last else [*rows, (FINAL, scores)]


def show_scores(rows: Iterable[tuple[str, dict[str, Any]]]) -> None:
    shown = {key: MEASURES[key] for key in (*Rouge._fields, "words")}
    console.show_table(
        ["", *(measure.label for measure in shown.values())],
        ([label, *(f"{values[key]:.{measure.digits}f}" for key, measure in shown.items())] for label, values in rows),
    )
