"""What is to be scored, and the files that hold it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self
from unicodedata import normalize

from segre_dist.errors import UserError
from segre_dist.readers.columns import DOCUMENT, Columns
from segre_dist.readers.jsonl import read_rows
from segre_dist.readers.lines import File
from segre_dist.readers.marks import has_marks, with_line_breaks
from segre_dist.readers.row import Row
from segre_dist.readers.sources import read_records

Field = Literal["document", "document if any", "tokens"]  # what only some metrics need

PREDICTION = ("prediction",)
_USUAL = Columns(setting="--{}-column NAME")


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

    def unmarked(self) -> Self:
        """With a line break for each mark between sentences."""
        if not any(map(has_marks, (self.text, *self.references, *self.versions))):
            return self
        references, versions = (list(map(with_line_breaks, texts)) for texts in (self.references, self.versions))
        return replace(self, text=with_line_breaks(self.text), references=references, versions=versions)


def is_records(path: Path) -> bool:
    """Rather than plain text."""
    return read_records(File.at(path), (*PREDICTION, *_USUAL.all_summaries), ("id", *PREDICTION, *DOCUMENT)) is not None


def read_predictions(
    path: Path, fields: Collection[Field] = (), columns: Columns | None = _USUAL
) -> Iterator[Prediction]:
    """Every row must have the `fields`, and with `columns` its references. What is not asked for is not kept."""
    empty = True
    for row in read_records(File.at(path), PREDICTION, ("id", *_USUAL.all_summaries)) or read_rows(path):
        empty = False
        versions = row.get(("versions",)) if "tokens" in fields or row.find(("versions",)) else []
        if not isinstance(versions, list) or not all(isinstance(version, dict) for version in versions):
            raise UserError(f"{row.where}: versions must be a list of objects that each have a text.")
        parts, key = [Row(version, row.where) for version in versions], row.find(("id",))
        yield Prediction(
            row.text(PREDICTION),
            _references(row, columns) if columns else (),
            [part.text(("text",)) for part in parts],
            None if key is None or row.fields[key] is None else str(row.fields[key]),
            row.where,
            document_of(row, fields),
            [_choices(part) for part in parts] if "tokens" in fields else (),
        )
    if empty:
        raise UserError(f"{path} holds no predictions.")


def _references(row: Row, columns: Columns) -> list[str]:
    """Beside a `reference`, a `summary` may be a system's."""
    if not columns.chosen_summary and (row.find(("reference",)) or columns.reference(row) is None):
        row.get(("reference",))
        columns = replace(columns, chosen_summary="reference")
    columns.check_summary(row)
    return columns.references(row)


def document_of(row: Row, fields: Collection[Field]) -> str | None:
    """A run keeps blank test documents."""
    if not ("document" in fields or ("document if any" in fields and row.find(DOCUMENT))):
        return None
    row.get(DOCUMENT)
    if not ((document := _USUAL.document(row)).strip() or row.find(("truncated",))):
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


def in_order_of(predictions: Sequence[Prediction], others: Sequence[Prediction], name: str) -> Sequence[Prediction]:
    """Rows are matched by id if both sides have the same ids, and else by position."""
    if len(others) != len(predictions):
        raise UserError(f"There are {len(predictions):,} documents, and {name} has {len(others):,}.")
    by_id = {other.id: other for other in others}
    if len(by_id) == len(others) and by_id.keys() == {one.id for one in predictions}:
        return [by_id[one.id] for one in predictions]
    return others


def paired(
    predictions: Sequence[Prediction], others: Sequence[Prediction], name: str = "the baseline"
) -> list[Prediction]:
    """Another system's predictions in the order of `predictions`, with their documents. Their references must agree."""
    others = in_order_of(predictions, others, name)
    pairs = list(zip(predictions, others, strict=True))
    for one, other in pairs:
        if _letters(one.references) != _letters(other.references):
            raise UserError(
                f"{other.where} has another reference than {one.where}. "
                "A comparison needs the same documents, with the same ids or in the same order."
            )
    return [replace(other, references=one.references, document=one.document) for one, other in pairs]


def _letters(references: Sequence[str]) -> list[str]:
    """Without what differs between two copies of a data set: case, spacing, normal form and order."""
    return sorted("".join(normalize("NFC", with_line_breaks(one)).lower().split()) for one in references)
