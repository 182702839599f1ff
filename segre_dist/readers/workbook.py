"""Excel's .xlsx files."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any
from zipfile import BadZipFile

from segre_dist.errors import UserError
from segre_dist.readers.header import TITLE_LINES, Header, choose_header, named_rows
from segre_dist.readers.lines import File
from segre_dist.readers.row import Row


def read_workbook(file: File, wanted: Sequence[str]) -> Iterator[Row]:
    """The one sheet that has a `wanted` column. A formula gives its stored value."""
    import openpyxl  # slow to import, and `make gpu-check` runs without it

    try:
        with file.path.open("rb") as stream, closing(openpyxl.load_workbook(stream, True, data_only=True)) as book:
            tables = [(sheet, header) for sheet in book.worksheets if (header := _header(sheet, wanted))]
            if len(named := [one for one in tables if one[1].has(wanted)]) > 1:
                titles = " and ".join(sheet.title for sheet, _ in named)
                raise UserError(f"{file.name} has data in the sheets {titles}. Save each as a file of its own.")
            for sheet, header in (named or tables)[:1]:
                rows = ((line, cells + [""] * (len(header.names) - len(cells))) for line, cells in _cells(sheet))
                yield from named_rows(header, file.name, islice(rows, header.line + 1, None))
    except UserError:
        raise
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:  # the last is what an XML parser raises
        raise UserError(f"{file.name} cannot be read as an Excel workbook: {error}") from None


def _header(sheet: Any, wanted: Sequence[str]) -> Header | None:
    top = islice(_cells(sheet), TITLE_LINES)
    return choose_header([Header(line - 1, cells) for line, cells in top if any(cells)], wanted)


def _cells(sheet: Any) -> Iterator[tuple[int, list[str]]]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # some writers store wrong ones
    for line, values in enumerate(sheet.iter_rows(values_only=True), 1):
        yield line, ["" if value is None else unescape(str(value)).replace("\r\n", "\n") for value in values]
