"""Text files, which are UTF-8 and may be gzipped."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TextIO

from segre_dist.errors import UserError
from segre_dist.readers.row import MOST_CHARACTERS

_BOM = "\ufeff"
_HEAD_CHARACTERS = 4096


@dataclass(frozen=True)
class File:
    path: Path
    name: str  # for messages, since a pipe's content lies in a temporary file

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path, str(path))

    @property
    def suffix(self) -> str:
        """In lower case, and without .gz."""
        return Path(self.path.name.lower().removesuffix(".gz")).suffix

    def head(self) -> str:
        """How it begins, which tells its format."""
        with self._open(None) as stream:
            return stream.read(_HEAD_CHARACTERS).removeprefix(_BOM)

    def lines(self, ending: str = "\n", longest: int = MOST_CHARACTERS) -> Iterator[tuple[str, str]]:
        """Each line's place and text. By default only LF or CRLF ends one, so a lone CR or U+2028 stays inside."""
        with self._open(ending) as stream:
            for number, line in enumerate(iter(partial(stream.readline, longest + 1), ""), 1):
                where = f"{self.name}:{number}"
                if len(line) > longest:
                    raise UserError(f"{where}: a line may have {longest:,} characters at most.")
                try:
                    line.encode()
                except UnicodeEncodeError:
                    raise UserError(f"{where}: the text is not UTF-8. Save the file as UTF-8.") from None
                yield where, line.removeprefix(_BOM).replace("\r\n", "\n")

    def text(self, longest: int = MOST_CHARACTERS) -> str:
        parts, size = [], 0
        for where, line in self.lines(longest=longest):
            if (size := size + len(line)) > longest:
                raise UserError(f"{where}: a file of this kind may have {longest:,} characters at most.")
            parts.append(line)
        return "".join(parts)

    @contextmanager
    def _open(self, ending: str | None) -> Iterator[TextIO]:
        """Bad bytes are escaped so that their line can be named. A strict decoder fails somewhere in its buffer."""
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with opener(self.path, "rt", encoding="utf-8", errors="surrogateescape", newline=ending) as stream:
                yield stream
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise UserError(f"{self.name} is not a whole gzip file: {error}.") from None
