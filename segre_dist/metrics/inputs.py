"""Predictions with their references, each in any format that can be read."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from segre_dist.errors import UserError
from segre_dist.metrics import text_files
from segre_dist.metrics.predictions import (
    Field,
    Prediction,
    document_of,
    in_order_of,
    is_records,
    paired,
    read_predictions,
)
from segre_dist.readers.columns import Columns
from segre_dist.readers.lines import File
from segre_dist.readers.sources import read_records


def read_scored(
    path: Path, references: Sequence[Path], documents: Path | None, fields: Collection[Field], columns: Columns
) -> list[Prediction]:
    """Rows are matched by id if both sides have the same ids, and else by position."""
    if not references:
        if documents:
            raise UserError("--documents goes with --references. In JSON Lines, each row holds its own document.")
        try:
            return list(read_predictions(path, fields, columns))
        except UserError as error:
            raise error if is_records(path) else UserError(f"{error} For plain text, give --references.") from None
    if not any(map(is_records, (path, *references))):
        return text_files.read_text_files(path, references, documents)
    wanted = _references(references, documents, fields, columns)
    if not is_records(path):
        return text_files.read_text_baseline(path, wanted)
    own = in_order_of(wanted, list(read_predictions(path, set(fields) - {"document"}, None)), str(path))
    return [replace(x, references=one.references, document=one.document) for one, x in zip(wanted, own, strict=True)]


def _references(
    paths: Sequence[Path], documents: Path | None, fields: Collection[Field], columns: Columns
) -> list[Prediction]:
    """With a text that is yet to be replaced."""
    if not any(map(is_records, paths)):
        return text_files.read_text_files(paths[0], paths, documents)
    if len(paths) > 1 or documents:
        raise UserError("--references takes plain text files, or one data file with all references and the documents.")
    found = []
    for row in read_records(File.at(paths[0]), columns.all_summaries, ("id", *columns.documents)) or ():
        columns.check_summary(row)
        document, id = document_of(row, fields), columns.id(row)
        found.append(Prediction("", columns.references(row), (), None if id is None else str(id), row.where, document))
    if not found:
        raise UserError(f"{paths[0]} holds no references.")
    return found


def read_beside(path: Path, predictions: Sequence[Prediction], fields: Collection[Field]) -> list[Prediction]:
    """Another system's output on the same documents."""
    if is_records(path):
        return paired(predictions, list(read_predictions(path, set(fields) - {"document"})))
    return text_files.read_text_baseline(path, predictions)
