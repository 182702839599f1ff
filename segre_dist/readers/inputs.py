"""The documents to summarize: from files, folders and pipes, and readable more than once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from segre_dist.errors import UserError
from segre_dist.readers.columns import Columns
from segre_dist.readers.lines import STANDARD_INPUT, File, rereadable
from segre_dist.readers.sources import Source, open_files, open_source


class Input(NamedTuple):
    id: str | int
    document: str
    reference: str | list[str] | None
    draft: str | None


class Inputs(ExitStack):
    def __init__(self, paths: Sequence[Path], columns: Columns | None = None, by_line: bool = False) -> None:
        super().__init__()
        self._columns, self._by_line, self.has_pipe = columns or Columns(), by_line, False
        self._sources = [self._open(path) for path in paths]
        self.name = ", ".join(source.name for source in self._sources)
        self.paths = [path for source in self._sources for path in source.paths]

    def _open(self, path: Path) -> Source:
        if (copy := rereadable(path, self)) == path:
            return open_source(str(path), None, self._columns, by_line=self._by_line)
        self.has_pipe, name = True, "standard input" if path == STANDARD_INPUT else str(path)
        return open_files([File(copy, name)], self._columns, self._by_line, name)

    def __iter__(self) -> Iterator[Input]:
        for position, row in enumerate(chain.from_iterable(source.rows() for source in self._sources)):
            if not (document := self._columns.document(row)).strip():
                raise UserError(f"{row.where}: the document is blank.")
            id, draft = self._columns.id(row), row.text(("draft",)) if row.find(("draft",)) else None
            yield Input(str(position) if id is None else id, document, self._columns.reference(row), draft)
