"""The header of a table, which names the columns, and the rows below it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from segre_dist.errors import UserError
from segre_dist.readers.row import Row, plain_name

TITLE_LINES = 30  # how far down the header may stand

_WORD = re.compile(r"(?!\d+$)[\w./#:-]+")
_NAME = re.compile(r"(?!\d+$)\S+( \S+){0,2}(?<![.!?])")


class Header(NamedTuple):
    line: int  # from 0
    names: list[str]
    separator: str = ""

    @property
    def filled(self) -> list[str]:
        return [name.strip() for name in self.names if name.strip()]

    def has(self, names: Iterable[str]) -> bool:
        return not set(map(plain_name, names)).isdisjoint(map(plain_name, self.names))

    @property
    def is_words(self) -> bool:
        return all(map(_WORD.fullmatch, self.filled))


def choose_header(lines: Sequence[Header], wanted: Sequence[str]) -> Header | None:
    """The first line that names a `wanted` column. Failing that the likeliest, whose names the error will list."""
    for one in lines:
        above = [x for x in lines if x.line < one.line and len(x.filled) >= max(len(one.filled), 2)]
        is_data = any(x.is_words for x in above) or (above and not all(map(_NAME.fullmatch, one.filled)))
        if one.has(wanted) and not is_data:
            return one
    return next((one for one in lines if len(one.filled) > 1 and one.is_words), next(iter(lines), None))


def named_rows(header: Header, name: str, rows: Iterable[tuple[int, list[str]]]) -> Iterator[Row]:
    """From each row's line and cells. Empty rows and repeats of the header are passed over."""
    names = [name for name in header.names if name.strip()]
    if len(set(names)) < len(names):
        raise UserError(f"{name}:{header.line + 1}: two columns have the same name. Rename one.")
    width = 1 + max((index for index, name in enumerate(header.names) if name.strip()), default=0)
    for line, cells in rows:
        if not any(map(str.strip, cells)) or cells == header.names:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(header.names) :])):
            found = f"the row has {len(cells)} fields, and the header has {width} ({', '.join(names)[:200]})."
            advice = f" A field with a line break or {header.separator!r} in it needs quotation marks."
            raise UserError(f"{name}:{line}: {found}{advice * bool(header.separator)}")
        yield Row({key: cell for key, cell in zip(header.names, cells, strict=False) if key.strip()}, f"{name}:{line}")
