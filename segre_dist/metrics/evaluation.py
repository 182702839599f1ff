"""Scores a set of predictions: the final texts, and each revision if they have versions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from segre_dist import console
from segre_dist.data.jsonl import Row, read_rows
from segre_dist.errors import UserError
from segre_dist.metrics.rouge import Rouge, has_words, mean_rouge, rouge, signature


@dataclass(frozen=True)
class Prediction:
    text: str
    references: Sequence[str]
    versions: Sequence[str] = ()  # the draft and its revisions; the last one stands for any later revision


def read_predictions(path: Path) -> Iterator[Prediction]:
    empty = True
    for row in read_rows(path):
        empty = False
        versions = row.get(("versions",)) if row.find(("versions",)) else []
        if not isinstance(versions, list) or not all(isinstance(version, dict) for version in versions):
            raise UserError(f"{row.where}: versions must be a list of objects that each have a text.")
        texts = [Row(version, row.where).text(("text",)) for version in versions]
        yield Prediction(row.text(("prediction",)), row.texts(("reference",)), texts)
    if empty:
        raise UserError(f"{path} holds no predictions.")


def evaluate(predictions: Iterable[Prediction], split: bool = True) -> dict[str, Any]:
    """The final texts' means at the top level, and those of the draft and each revision under `revisions`."""
    final, by_version, no_words, no_reference = [], [], 0, 0
    for one in predictions:
        scores = {text: (rouge(text, one.references, split), len(text.split())) for text in {one.text, *one.versions}}
        final.append(scores[one.text])
        by_version.append([scores[text] for text in one.versions])
        no_words += not has_words(one.text)
        no_reference += not any(map(has_words, one.references))
    depth = max(map(len, by_version)) if all(by_version) else 0
    return {
        **_means(final),
        "documents": len(final),
        "predictions_without_words": no_words,
        "references_without_words": no_reference,
        "revisions": [_means([row[min(index, len(row) - 1)] for row in by_version]) for index in range(depth)],
        "signature": signature(split),
    }


def _means(scores: Sequence[tuple[Rouge, int]]) -> dict[str, float]:
    rouges, words = zip(*scores, strict=True)
    return {**mean_rouge(rouges)._asdict(), "words": fmean(words)}


def warn_of_wordless(scores: dict[str, Any]) -> None:
    for side in ("predictions", "references"):
        if count := scores[f"{side}_without_words"]:
            console.warn(
                f"{count} of {scores['documents']} {side} have no ASCII letter or digit, so ROUGE scores them 0."
            )


def version_name(index: int) -> str:
    return f"revision {index}" if index else "draft"


def score_rows(scores: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """A labelled row for each version, and one for the final texts unless they are the last version."""
    rows = [(version_name(index), means) for index, means in enumerate(scores["revisions"])]
    is_last = bool(rows) and rows[-1][1].items() <= scores.items()
    return rows if is_last else [*rows, ("prediction", scores)]


def show_scores(rows: Iterable[tuple[str, dict[str, Any]]]) -> None:
    console.show_table(
        ["", "ROUGE-1", "ROUGE-2", "ROUGE-Lsum", "words"],
        ([label, *(f"{means[key]:.2f}" for key in Rouge._fields), f"{means['words']:.1f}"] for label, means in rows),
    )
