"""CSV and TSV. The header settles the separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from segre_dist.errors import UserError
from segre_dist.readers.header import TITLE_LINES, Header, choose_header, named_rows
from segre_dist.readers.lines import File
from segre_dist.readers.row import MOST_CHARACTERS, Row

_SEPARATORS = ",\t;|"
_SPACED = re.compile(r"[,;|] ")

csv.field_size_limit(max(csv.field_size_limit(), MOST_CHARACTERS))


def _splits(line: str, number: int) -> list[Header]:
    """By each separator, with the most columns first."""
    line = " ".join(line.splitlines())
    found = [Header(number, next(csv.reader([line], delimiter=x, skipinitialspace=True), []), x) for x in _SEPARATORS]
    return sorted(found, key=lambda header: -len(header.names))


def is_table(head: str, wanted: Sequence[str], others: Sequence[str]) -> bool:
    """For a file whose name does not tell. One name between commas could be prose, unless no space follows them."""
    for line in islice(filter(str.strip, head.split("\n")), 3):
        one = _splits(line, 0)[0]
        if len(one.filled) > 1 and one.has(wanted) and (one.has(others) or (one.is_words and not _SPACED.search(line))):
            return True
    return False


def read_table(file: File, wanted: Sequence[str]) -> Iterator[Row]:
    top = enumerate(islice(file.lines(""), TITLE_LINES))
    header = choose_header([one for number, (_, line) in top if line.strip() for one in _splits(line, number)], wanted)
    if header is None:
        return iter(())
    # Some writers of TSV quote as in CSV. To the others a quotation mark is text, and news is full of them.
    if header.separator == "\t":
        quoted = _count(file, header)
        if quoted is None or (_count(file, header, quoting=csv.QUOTE_NONE) or 0) > quoted:
            return _rows(file, header, quoting=csv.QUOTE_NONE)
    return _rows(file, header)


def _count(file: File, header: Header, **dialect: Any) -> int | None:
    try:
        return sum(1 for _ in _rows(file, header, **dialect))
    except UserError:
        return None


def _rows(file: File, header: Header, **dialect: Any) -> Iterator[Row]:
    def cells() -> Iterator[tuple[int, list[str]]]:
        lines = (line for _, line in islice(file.lines(""), header.line + 1, None))
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True, **dialect)
        start = header.line + 2
        try:
            for row in reader:
                yield start, row
                start = header.line + reader.line_num + 2
        except csv.Error as error:
            raise UserError(
                f'{file.name}:{start}: not valid CSV ({error}). Inside a quoted field, " is written "".'
            ) from None

    return named_rows(header, file.name, cells())
