"""The means of a set of predictions, as a run stores and shows them."""

from collections.abc import Iterable, Mapping
from typing import Any

from segre_dist import console
from segre_dist.metrics.catalogue import MEASURES
from segre_dist.metrics.predictions import Prediction, read_predictions
from segre_dist.metrics.rouge import Rouge
from segre_dist.metrics.scores import FINAL, Columns, Scores, score, version_name
from segre_dist.metrics.settings import Settings
from segre_dist.metrics.words import Tokenizer

__all__ = [
    "Prediction",
    "evaluate",
    "means",
    "read_predictions",
    "score_rows",
    "show_scores",
    "version_name",
    "warn_of_wordless",
    "wordless_notes",
]


def evaluate(
    predictions: Iterable[Prediction], split: bool = True, tokenizer: Tokenizer | None = None
) -> dict[str, Any]:
    """The `means` of ROUGE and length."""
    return means(score(predictions, ["rouge"], Settings(split, tokenizer)))


def means(scores: Scores) -> dict[str, Any]:
    """The final texts' means at the top level, and those of the draft and each revision under `revisions`."""

    def values(columns: Columns) -> dict[str, float]:
        return {key: column.value for key, column in columns.items()}

    return {
        **values(scores.final),
        "documents": len(scores.predictions),
        **scores.counts,
        "revisions": [values(scores.after(index)) for index in range(scores.depth)],
        "signature": " ".join(text for name, text in scores.signatures.items() if name != "length"),
    }


def wordless_notes(scores: Mapping[str, Any]) -> list[str]:
    any_script = "tokens:unicode|sentences" in scores["signature"]
    kind, hint = ("", "") if any_script else ("ASCII ", " For other scripts, use segre evaluate --tokenizer unicode.")
    return [
        f"{count} of {scores['documents']} {side} have no {kind}letter or digit, so ROUGE scores them 0.{hint}"
        for side in ("predictions", "references", "baselines")
        if (count := scores.get(f"{side}_without_words"))
    ]


def warn_of_wordless(scores: Mapping[str, Any]) -> None:
    for note in wordless_notes(scores):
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
