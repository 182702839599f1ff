"""One record of any input, and the checks on its fields."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from segre_dist.errors import UserError

MOST_CHARACTERS = 10_000_000  # in a line or a field: several long novels


def plain_name(name: str) -> str:
    return name.strip().lower()


@dataclass(frozen=True)
class Row:
    fields: Mapping[str, Any]
    where: str  # such as train.jsonl:12

    def find(self, names: Sequence[str]) -> str | None:
        """The row's own spelling of the first of `names` that it has, in any letter case."""
        for name in names:
            if name in self.fields:
                return name
            found = [key for key in self.fields if plain_name(key) == plain_name(name)]
            if len(found) > 1:
                raise UserError(f"{self.where}: both {' and '.join(map(repr, found))} could be {name}. Keep one.")
            if found:
                return found[0]
        return None

    def get(self, names: Sequence[str], advice: str = "") -> Any:
        key = self.find(names)
        if key is None:
            have = ", ".join(self.fields) or "none"
            raise UserError(f"{self.where}: no field {' or '.join(map(repr, names))}. Its fields are: {have}.{advice}")
        return self.fields[key]

    def text(self, names: Sequence[str], advice: str = "") -> str:
        """A field that holds text. Null is the empty text."""
        return self._checked(self.get(names, advice), names)

    def texts(self, names: Sequence[str]) -> list[str]:
        """A field that holds a text or a list of them."""
        value = self.get(names)
        return [self._checked(item, names) for item in (value if isinstance(value, list) and value else [value])]

    def id(self, names: Sequence[str] = ("id",)) -> str | int | None:
        value = self.get(names) if self.find(names) else None
        return value if value is None or isinstance(value, int) else self.text(names) or None

    def _checked(self, value: Any, names: Sequence[str]) -> str:
        if value is None:
            return ""
        if not isinstance(value, str):
            problem = f"must be text, not {json.dumps(value, default=str)[:60]}"
        elif len(value) > MOST_CHARACTERS:
            problem = f"has {len(value):,} characters, and the limit is {MOST_CHARACTERS:,}"
        else:
            try:
                value.encode()
            except UnicodeEncodeError as error:
                problem = f"holds half of a surrogate pair at character {error.start}"
            else:
                return value
        raise UserError(f"{self.where}: {self.find(names)} {problem}.")
