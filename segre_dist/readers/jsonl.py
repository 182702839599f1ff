"""JSON Lines and JSON, with the layouts of PreSumm and BRIO."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TextIO

from segre_dist.errors import UserError
from segre_dist.readers.columns import DOCUMENT
from segre_dist.readers.lines import File
from segre_dist.readers.row import Row

MOST_JSON_CHARACTERS = 500_000_000  # since a JSON file is parsed whole

_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_DATA_KEY = re.compile(r'[{,]\s*"data"\s*:\s*\[')


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise UserError(f"{where}: the JSON is nested too deeply.") from None
    except ValueError:
        raise UserError(f"{where}: a number has too many digits.") from None


def read_rows(path: Path | File) -> Iterator[Row]:
    """JSON Lines. Empty lines are passed over."""
    for where, line in (File.at(path) if isinstance(path, Path) else path).lines():
        if not line.strip():
            continue
        try:
            fields = _parsed(line.removesuffix("\n"), where)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{where}: not valid JSON ({error.msg}, column {error.colno}). Each line must hold one object."
            ) from None
        if not isinstance(fields, dict):
            raise UserError(f"{where}: each line must hold one JSON object, not a {type(fields).__name__}.")
        yield Row(fields, where)


def write_rows(stream: TextIO, rows: Iterable[Mapping[str, Any]]) -> None:
    """Escapes all but ASCII, so that no reader can take a character of the text for a line break."""
    for row in rows:
        stream.write(json.dumps(row) + "\n")
        stream.flush()


def is_json(head: str) -> bool:
    return bool(_START.match(head))


def read_json(file: File, head: str) -> Iterator[Row]:
    """JSON Lines, a list of objects, or one object. `head` is how the file begins."""
    first_line = head.strip().partition("\n")[0].rstrip()
    is_whole = first_line.startswith("[") or first_line == "{" or _DATA_KEY.search(first_line)
    return map(_with_plain_texts, _items(file) if is_whole else read_rows(file))


def _items(file: File) -> Iterator[Row]:
    try:
        content = _parsed(file.text(MOST_JSON_CHARACTERS), file.name)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            yield from read_rows(file)
            return
        raise UserError(f"{file.name}:{error.lineno}: not valid JSON ({error.msg}, column {error.colno}).") from None
    if isinstance(content, dict):
        is_row = not isinstance(content.get("data"), list) or Row(content, file.name).find(DOCUMENT)
        content = [content] if is_row else content["data"]
    for number, fields in enumerate(content, 1):
        if not isinstance(fields, dict):
            raise UserError(f"{file.name}, item {number}: expected an object, not a {type(fields).__name__}.")
        yield Row(fields, f"{file.name}, item {number}")


def _with_plain_texts(row: Row) -> Row:
    """PreSumm has lists of tokenised sentences. BRIO has lists of sentences, and each candidate with its score."""
    fields = row.fields
    try:
        if isinstance(fields.get("src"), list) and isinstance(fields.get("tgt"), list) and "document" not in fields:
            document, summary = ([_joined(tokens) for tokens in fields[key]] for key in ("src", "tgt"))
            return Row({"document": " ".join(document), "summary": "\n".join(summary)}, row.where)
        if isinstance(fields.get("article_untok"), list):
            texts = {"document": " ".join(fields["article_untok"]), "summary": "\n".join(fields["abstract_untok"])}
            return Row(texts | {"candidates": ["\n".join(one) for one, _ in fields["candidates_untok"]]}, row.where)
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{row.where}: it has the fields of PreSumm or BRIO, but not their layout.") from None
    return row


def _joined(tokens: Any) -> str:
    return tokens if isinstance(tokens, str) else " ".join(tokens)
