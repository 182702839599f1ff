"""Where documents come from: JSON Lines files and Hugging Face data sets."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from segre_dist.config import Split
from segre_dist.data.jsonl import Row, read_rows
from segre_dist.errors import UserError

DOCUMENT = ("document", "article")
SUMMARY = ("summary", "highlights", "reference")

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv", ".txt", ".gz", ".parquet")


@dataclass(frozen=True)
class Source:
    name: str
    fingerprint: str  # changes whenever the rows do
    rows: Callable[[], Iterator[Row]]


def row_id(row: Row, position: int) -> str | int:
    """The row's id, or else its position from 0."""
    key = row.find(("id",))
    value = row.fields[key] if key else None
    if value is None:
        return str(position)
    return value if isinstance(value, int) else row.text(("id",))


def is_hub_name(location: str) -> bool:
    return bool(_HUB_NAME.fullmatch(location)) and not location.lower().endswith(_FILE_SUFFIXES)


def open_source(location: str, split: Split, config: str | None) -> Source:
    path = Path(location).expanduser()
    if (path / f"{split}.jsonl").is_file():
        path /= f"{split}.jsonl"
    if path.is_file():
        with path.open("rb") as stream:
            return Source(str(path), hashlib.file_digest(stream, "sha256").hexdigest(), lambda: read_rows(path))
    if path.is_dir():
        return _open_dataset(str(path), split, config)
    if is_hub_name(location):
        return _open_dataset(location, split, config)
    raise UserError(f"data.{split}: there is no file or folder {location}.")


def _open_dataset(location: str, split: Split, config: str | None) -> Source:
    import datasets  # slow to import, and a JSON Lines file does not need it

    try:
        dataset = datasets.load_dataset(location, config, split=split)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"data.{split}: cannot load the data set {location}: {error}") from error
    name = f"{location} ({split})"
    return Source(
        name,
        dataset._fingerprint,
        lambda: (Row(fields, f"{name}, row {number}") for number, fields in enumerate(dataset, 1)),
    )
