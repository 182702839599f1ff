"""JSON records that carry their format's version."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from segre_dist.errors import Damaged, UserError
from segre_dist.store.atomic import atomic_file


def check_version(found: Any, version: int, where: Path | str) -> None:
    if found not in range(1, version + 1):
        raise UserError(
            f"{where} has format version {found}, and this release reads up to version {version}. "
            "Upgrade segre-dist if a newer release wrote it."
        )


class Record:
    def __init__(self, path: Path, version: int, upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict) -> None:
        """`upgrade` takes the fields of any earlier version."""
        self.path, self._version, self._upgrade = path, version, upgrade

    def read(self) -> dict[str, Any]:
        """Empty if there is none."""
        try:
            found = (fields := json.loads(self.path.read_bytes())).pop("version")
            check_version(found, self._version, self.path)
            return fields if found == self._version else self._upgrade(fields)
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(
                f"{self.path} is damaged, or is not a file of segre-dist ({error!r}). Move it away."
            ) from None

    def write(self, fields: Mapping[str, Any]) -> None:
        with atomic_file(self.path) as partial:
            partial.write_text(json.dumps({"version": self._version, **fields}, indent=1) + "\n")


def digest(*parts: Any) -> str:
    """A short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def digest_of_files(paths: Sequence[Path]) -> str:
    def of_content(path: Path) -> str:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    return of_content(paths[0]) if len(paths) == 1 else digest([(path.name, of_content(path)) for path in paths])


def content_of(location: str | None) -> list[str]:
    """The hash of a local folder's files. A name on the hub has none."""
    files = sorted(path for path in Path(location).expanduser().glob("*") if path.is_file()) if location else []
    return [digest_of_files(files)] if files else []
