"""JSON Lines, and the fields of a row. Every error names the file and line."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from segre_dist.errors import UserError


@dataclass(frozen=True)
class Row:
    fields: Mapping[str, Any]
    where: str  # such as train.jsonl:12

    def find(self, names: Sequence[str]) -> str | None:
        """The row's own spelling of the first of `names` that it has, in any letter case."""
        for name in names:
            found = [name] if name in self.fields else [key for key in self.fields if key.strip().lower() == name]
            if len(found) > 1:
                raise UserError(f"{self.where}: both {' and '.join(map(repr, found))} could be {name}. Keep one.")
            if found:
                return found[0]
        return None

    def get(self, names: Sequence[str]) -> Any:
        key = self.find(names)
        if key is None:
            have = ", ".join(self.fields) or "none"
            raise UserError(f"{self.where}: no field {' or '.join(map(repr, names))}. Its fields are: {have}.")
        return self.fields[key]

    def text(self, names: Sequence[str]) -> str:
        """A field that holds text. Null is the empty text."""
        return self._checked(self.get(names), names[0])

    def texts(self, names: Sequence[str]) -> list[str]:
        """A field that holds a text or a list of them."""
        value = self.get(names)
        return [self._checked(item, names[0]) for item in (value if isinstance(value, list) and value else [value])]

    def _checked(self, value: Any, name: str) -> str:
        if value is None:
            return ""
        if not isinstance(value, str):
            raise UserError(f"{self.where}: {name} must be text, not {json.dumps(value, default=str)[:60]}.")
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise UserError(
                f"{self.where}: {name} holds half of a surrogate pair at character {error.start}."
            ) from None
        return value


def read_rows(path: Path) -> Iterator[Row]:
    """Records end at LF alone, so CR and U+2028 stay inside theirs. Empty lines are passed over."""
    with path.open("rb") as stream:
        for number, raw in enumerate(stream, 1):
            where = f"{path}:{number}"
            try:
                line = raw.decode("utf-8-sig")
                if not line.strip():
                    continue
                fields = json.loads(line, strict=False)
            except UnicodeDecodeError:
                raise UserError(f"{where}: the text is not UTF-8. Save the file as UTF-8.") from None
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
