"""Other systems' output: parallel text files with one document on each line."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segre_dist.errors import UserError
from segre_dist.metrics.predictions import Prediction
from segre_dist.readers.lines import File
from segre_dist.readers.marks import with_line_breaks

_JSON_ROW = re.compile(r'\{\s*"\w+"\s*:.*\}')


def read_text_files(predictions: Path, references: Sequence[Path], documents: Path | None = None) -> list[Prediction]:
    """A blank prediction is an empty summary. A line that is blank in every file is passed over."""
    paths = [predictions, *references, *([documents] if documents else [])]
    files = [_lines(path) for path in paths]
    count = max(map(_filled, files[1 : 1 + len(references)]))
    if not count:
        raise UserError(f"{references[0]} holds no references.")
    rows = []
    for number, line in enumerate(zip(*map(_exactly, files, [count] * len(files), paths), strict=True), 1):
        if not any(line):
            continue
        wanted = [with_line_breaks(text) for text in line[1 : 1 + len(references)] if text]
        if not wanted:
            raise UserError(f"{references[0]}:{number}: the reference is blank. Are the files' lines still in step?")
        if documents and not line[-1]:
            raise UserError(f"{documents}:{number}: the document is blank.")
        document = line[-1] if documents else None
        rows.append(Prediction(with_line_breaks(line[0]), wanted, where=f"{predictions}:{number}", document=document))
    return rows


def read_text_baseline(path: Path, predictions: Sequence[Prediction]) -> list[Prediction]:
    """One line for each of `predictions`, whose references it is scored against."""
    lines = _exactly(_lines(path), len(predictions), path)
    return [
        replace(one, text=with_line_breaks(line), versions=(), choices=(), where=f"{path}:{number}")
        for number, (one, line) in enumerate(zip(predictions, lines, strict=True), 1)
    ]


def _lines(path: Path) -> list[str]:
    """Lines end at LF alone, as in a JSON Lines file."""
    lines = [line.strip() for _, line in File.at(path).lines()]
    if any(lines) and all(_JSON_ROW.fullmatch(line) for line in lines if line):
        raise UserError(
            f"{path} holds JSON Lines, but is read as plain text. "
            "With documents in JSON Lines, give that file as --references."
        )
    return lines


def _filled(lines: Sequence[str]) -> int:
    """The number of the last line that is not blank."""
    return max((number for number, line in enumerate(lines, 1) if line), default=0)


def _exactly(lines: Sequence[str], count: int, path: Path) -> Sequence[str]:
    if not _filled(lines) <= count <= len(lines):
        raise UserError(
            f"{path} has {len(lines):,} lines for {count:,} references. Each file needs one line for each document, "
            "ended by LF or CRLF. A blank line counts as an empty text."
        )
    return lines[:count]
