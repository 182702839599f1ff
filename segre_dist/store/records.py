"""JSON records that carry their format's version."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from segre_dist.errors import UserError
from segre_dist.store.atomic import atomic_file


def check_version(found: Any, version: int, where: Path | str) -> None:
    """Later versions only add fields, and readers give those a default."""
    if found not in range(1, version + 1):
        raise UserError(
            f"{where} has format version {found}, and this release reads up to version {version}. "
            "Upgrade segre-dist if a newer release wrote it."
        )


def write_record(path: Path, version: int, fields: Mapping[str, Any]) -> None:
    with atomic_file(path) as partial:
        partial.write_text(json.dumps({"version": version, **fields}, indent=1) + "\n")


def read_record(path: Path, version: int) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_text())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    check_version(fields.pop("version", None), version, path)
    return fields


def digest(*parts: Any) -> str:
    """A short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """In words, how a stored stamp differs from the one that is wanted now. Empty if it does not."""
    changed = [key for key in {**stored, **wanted} if stored.get(key) != wanted.get(key)]
    return "; ".join(f"{key} was {stored.get(key)} and is now {wanted.get(key)}" for key in changed)
