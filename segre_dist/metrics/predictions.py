"""What is to be scored, and the JSON Lines file that holds it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from unicodedata import normalize

from segre_dist.errors import UserError
from segre_dist.readers.columns import DOCUMENT
from segre_dist.readers.jsonl import read_rows
from segre_dist.readers.row import Row

Field = Literal["document", "tokens"]  # what only some metrics need


@dataclass(frozen=True)
class Choices:
    """The tokens that a model wrote, with its own log-probability of each."""

    tokens: tuple[int, ...]
    logprobs: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Prediction:
    text: str
    references: Sequence[str]
    versions: Sequence[str] = ()  # the draft and its revisions; the last one stands for any later revision
    id: str | None = None
    where: str = ""  # such as predictions.jsonl:12
    document: str | None = None
    choices: Sequence[Choices] = ()  # one for each version


def read_predictions(path: Path, fields: Collection[Field] = ()) -> Iterator[Prediction]:
    """Every row must have the `fields`. Those that are not asked for are not kept."""
    empty = True
    for row in read_rows(path):
        empty = False
        versions = row.get(("versions",)) if "tokens" in fields or row.find(("versions",)) else []
        if not isinstance(versions, list) or not all(isinstance(version, dict) for version in versions):
            raise UserError(f"{row.where}: versions must be a list of objects that each have a text.")
        parts, key = [Row(version, row.where) for version in versions], row.find(("id",))
        yield Prediction(
            row.text(("prediction",)),
            row.texts(("reference",)),
            [part.text(("text",)) for part in parts],
            None if key is None or row.fields[key] is None else str(row.fields[key]),
            row.where,
            _document(row) if "document" in fields else None,
            [_choices(part) for part in parts] if "tokens" in fields else (),
        )
    if empty:
        raise UserError(f"{path} holds no predictions.")


def _document(row: Row) -> str:
    if not (document := row.text(DOCUMENT)).strip():
        raise UserError(f"{row.where}: the document is blank.")
    return document


def _choices(version: Row) -> Choices:
    tokens, logprobs = version.get(("tokens",)), version.get(("logprobs",))
    if not (
        isinstance(tokens, list)
        and isinstance(logprobs, list)
        and len(tokens) == len(logprobs)
        and all(type(token) is int and 0 <= token < 2**31 for token in tokens)
        and all(type(logprob) in (int, float) and logprob <= 0 for logprob in logprobs)
    ):
        raise UserError(
            f"{version.where}: each version needs a list of token ids in tokens, and in logprobs a log-probability "
            "(0 or less) for each of them."
        )
    return Choices(tuple(tokens), tuple(logprobs))


def paired(predictions: Sequence[Prediction], others: Sequence[Prediction]) -> list[Prediction]:
    """Another system's predictions in the order of `predictions`, and with their references and documents.

    Rows are matched by id if both sides have the same ids, and else by position. Their references must agree.
    """
    if len(others) != len(predictions):
        raise UserError(f"There are {len(predictions):,} predictions, and the baseline has {len(others):,}.")
    by_id = {other.id: other for other in others}
    if len(by_id) == len(others) and by_id.keys() == {one.id for one in predictions}:
        others = [by_id[one.id] for one in predictions]
    pairs = list(zip(predictions, others, strict=True))
    for one, other in pairs:
        if _letters(one.references) != _letters(other.references):
            raise UserError(
                f"{other.where} has another reference than {one.where}. "
                "A baseline needs the same documents, with the same ids or in the same order."
            )
    return [replace(other, references=one.references, document=one.document) for one, other in pairs]


def _letters(references: Sequence[str]) -> list[str]:
    """Without what differs between two copies of a data set: case, spacing, normal form and order."""
    return sorted("".join(normalize("NFC", reference).lower().split()) for reference in references)
