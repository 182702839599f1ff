"""Where rows come from: a file of any format, a folder, or a Hugging Face data set."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from segre_dist.config import Split
from segre_dist.errors import Missing, UserError
from segre_dist.readers import arrow, delimited, jsonl, plain, workbook
from segre_dist.readers.columns import Columns
from segre_dist.readers.folders import DATA_SUFFIXES, find_split, tell_passed_over
from segre_dist.readers.lines import COMPRESSED, File
from segre_dist.readers.row import Row
from segre_dist.store.records import digest_of_files

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Source:
    name: str
    fingerprint: Callable[[], str]  # changes whenever the rows do
    rows: Callable[[], Iterator[Row]]
    paths: Sequence[Path] = ()  # the files that it reads


def is_hub_name(location: str) -> bool:
    return bool(_HUB_NAME.fullmatch(location)) and not location.lower().endswith((*DATA_SUFFIXES, *COMPRESSED))


def open_source(
    location: str, split: Split | None, columns: Columns, config: str | None = None, by_line: bool = False
) -> Source:
    """A `split` needs summaries. Plain text is one document for each file, or `by_line` one on each line."""
    path = Path(location).expanduser()
    if not (path.exists() or (split and is_hub_name(location))):
        raise Missing(f"there is no file or folder {location}.")
    found = find_split(path, split, config) if path.is_dir() else [path] if path.exists() else location
    if isinstance(found, list):
        files = list(map(File.at, found))
        if split and (lone := [file for file in files if file.suffix in plain.TARGETS and not _targets(file)]):
            wanted = plain.partner(lone[0], plain.TARGETS[lone[0].suffix])
            raise UserError(f"{lone[0].name} needs its summaries in {wanted.name}.")
        source = open_files(files, columns, by_line, str(found[0] if len(found) == 1 else path))
        if path.is_dir():
            tell_passed_over(files[0].path.parent, source.paths)
        return source
    dataset, paths = arrow.open_dataset(str(found), split or "train", config)
    name = f"{found} ({split})" if split else str(found)
    fingerprint = partial(digest_of_files, paths) if paths else lambda: dataset._fingerprint
    return Source(name, fingerprint, lambda: columns.checked(arrow.dataset_rows(dataset, name)), paths)


def open_files(files: Sequence[File], columns: Columns, by_line: bool, name: str) -> Source:
    def rows() -> Iterator[Row]:
        return columns.checked(row for file in files for row in _read(file, columns, by_line))

    paths = [one.path for file in files for one in (file, _targets(file)) if one]
    return Source(name, partial(digest_of_files, paths), rows, paths)


def _targets(file: File) -> File | None:
    targets = plain.partner(file, plain.TARGETS[file.suffix]) if file.suffix in plain.TARGETS else None
    return targets if targets and targets.path.is_file() else None


def _read(file: File, columns: Columns, by_line: bool) -> Iterator[Row]:
    if file.suffix == ".story":
        return plain.read_story(file)
    if file.suffix in plain.TARGETS and not jsonl.is_json(file.head()):
        return plain.read_lines(file, _targets(file))
    rows = read_records(file, columns.documents, (*columns.all_summaries, *columns.ids))
    return rows or (plain.read_lines(file) if by_line else plain.read_whole(file))


def read_records(file: File, wanted: Sequence[str], others: Sequence[str]) -> Iterator[Row] | None:
    """None for plain text. A table's header names a `wanted` column. JSON is known by how it begins."""
    if file.suffix == ".parquet":
        return arrow.read_parquet(file)
    if file.suffix == ".xlsx":
        return workbook.read_workbook(file, wanted)
    head = file.head()
    if jsonl.is_json(head) or file.suffix in (".jsonl", ".ndjson", ".json"):
        return jsonl.read_json(file, head)
    if file.suffix in (".csv", ".tsv") or delimited.is_table(head, wanted, others):
        return delimited.read_table(file, wanted)
    return None
