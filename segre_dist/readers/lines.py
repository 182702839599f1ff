"""Text files, which are UTF-8 and may be compressed."""

import bz2
import gzip
import io
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Self, TextIO

from segre_dist.errors import UserError
from segre_dist.readers.row import MOST_CHARACTERS

STANDARD_INPUT = Path("-")
_BOM = "\ufeff"
_HEAD_CHARACTERS = 4096
_NEXT_OBJECT = re.compile(r"\}[ \t]*\r\s*\{")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
COMPRESSED = {".gz": "gzip", ".bz2": "bzip2", ".zip": "zip"}


@dataclass(frozen=True)
class File:
    path: Path
    name: str  # for messages, since a pipe's content lies in a temporary file

    @classmethod
    def at(cls, path: Path) -> Self:
        return cls(path, str(path))

    @property
    def suffix(self) -> str:
        """In lower case, and of the file inside a compressed one."""
        path = Path(self.path.name.lower())
        if path.suffix == ".zip" and zipfile.is_zipfile(self.path):
            with self._errors(), zipfile.ZipFile(self.path) as archive:
                return Path(next(iter(_members(archive)), "").lower()).suffix
        return Path(path.stem).suffix if path.suffix in COMPRESSED else path.suffix

    def head(self) -> str:
        """How it begins, which tells its format."""
        with self._open(None) as stream:
            return stream.read(_HEAD_CHARACTERS).removeprefix(_BOM)

    def lines(self, ending: str | None = "\n", longest: int = MOST_CHARACTERS) -> Iterator[tuple[str, str]]:
        """Each line's place and text. By default a lone CR ends one only in a file without LF, and U+2028 never."""
        if ending == "\n":
            with self._open(ending) as stream:
                first = stream.readline(longest + 1).removeprefix(_BOM)
            is_one_line = first.endswith("\n") or (first.startswith("{") and not _NEXT_OBJECT.search(first))
            ending = ending if is_one_line else None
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
        kind = self.path.suffix.lower()
        with self._errors(), ExitStack() as stack:
            if kind == ".zip":
                archive = stack.enter_context(zipfile.ZipFile(self.path))
                if len(names := _members(archive)) != 1:
                    raise UserError(f"{self.name} holds {len(names)} files. Unpack it, and name the folder or a file.")
            raw: Any = archive.open(names[0]) if kind == ".zip" else _OPENERS.get(kind, open)(self.path, "rb")
            yield stack.enter_context(io.TextIOWrapper(raw, "utf-8", "surrogateescape", ending))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
            if not (kind := COMPRESSED.get(self.path.suffix.lower())) or getattr(error, "errno", None):
                raise
            raise UserError(f"{self.name} is not a whole {kind} file: {error}.") from None


def rereadable(path: Path, stack: ExitStack) -> Path:
    """A pipe is copied to a temporary file, which lasts as long as the `stack`."""
    if path != STANDARD_INPUT and (path.is_file() or path.is_dir() or not path.exists()):
        return path
    copy = stack.enter_context(NamedTemporaryFile())  # noqa: SIM115
    with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else path.open("rb") as pipe:
        shutil.copyfileobj(pipe, copy)
    copy.flush()
    return Path(copy.name)


def _members(archive: zipfile.ZipFile) -> list[str]:
    """Without folders, and without what macOS adds."""
    return [name for name in archive.namelist() if not (name.endswith("/") or Path(name).name.startswith("."))]
