"""CSV and TSV. The header is the first line that names the documents' column, and it settles the separator."""

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from segre_dist.errors import UserError
from segre_dist.readers.lines import File
from segre_dist.readers.row import MOST_CHARACTERS, Row, plain_name

_SEPARATORS = ",\t;|"
_TITLE_LINES = 30  # how far down the header may stand

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


class _Header(NamedTuple):
    line: int  # from 0
    separator: str
    names: list[str]


def _splits(line: str, number: int) -> list[_Header]:
    """By each separator, with the most columns first."""
    line = " ".join(line.splitlines())
    found = [_Header(number, x, next(csv.reader([line], delimiter=x, skipinitialspace=True), [])) for x in _SEPARATORS]
    return sorted(found, key=lambda header: -len(header.names))


def is_header(line: str, documents: Sequence[str], others: Sequence[str]) -> bool:
    """For a file whose name does not tell. One word between commas could be prose, so it takes two."""
    cells = {plain_name(name) for name in _splits(line, 0)[0].names}
    return all(cells & set(map(plain_name, names)) for names in (documents, others))


def _find_header(file: File, documents: Sequence[str]) -> _Header | None:
    """Failing that, the first line that is not blank, whose names the error will list."""
    lines = [(number, line) for number, (_, line) in enumerate(islice(file.lines(""), _TITLE_LINES)) if line.strip()]
    headers, wanted = [one for number, line in lines for one in _splits(line, number)], set(map(plain_name, documents))
    named = [one for one in headers if wanted & set(map(plain_name, one.names))]
    return next(iter(named or headers), None)


def read_table(file: File, documents: Sequence[str]) -> Iterator[Row]:
    if (header := _find_header(file, documents)) is None:
        return iter(())
    if header.separator == "\t":
        # Some writers of TSV quote as in CSV. To the others a quotation mark is text, and news is full of them.
        try:
            deque(_rows(file, header), maxlen=0)
        except UserError:
            return _rows(file, header, quoting=csv.QUOTE_NONE)
    return _rows(file, header)


def _rows(file: File, header: _Header, **dialect: Any) -> Iterator[Row]:
    names = [name for name in header.names if name.strip()]
    if len(set(names)) < len(names):
        raise UserError(f"{file.name}:{header.line + 1}: two columns have the same name. Rename one.")
    lines = (line for _, line in islice(file.lines(""), header.line + 1, None))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True, **dialect)
    width = 1 + max((index for index, name in enumerate(header.names) if name.strip()), default=0)
    while True:
        where = f"{file.name}:{header.line + reader.line_num + 2}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise UserError(f'{where}: not valid CSV ({error}). Inside a quoted field, " is written "".') from None
        if cells is None:
            return
        if not any(map(str.strip, cells)) or cells == header.names:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(header.names) :])):
            raise UserError(
                f"{where}: the row has {len(cells)} fields, and the header has {width} ({', '.join(names)[:200]}). "
                f"A field with a line break or {header.separator!r} in it needs quotation marks."
            )
        yield Row({name: cell for name, cell in zip(header.names, cells, strict=False) if name.strip()}, where)
