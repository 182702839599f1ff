"""The user's own code, named as module:attribute."""

import math
from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from segre_dist.errors import Missing, UserError

type OfTexts = Callable[[str | None, str, Sequence[str]], float]  # from a document, a candidate and the references


def look_up[T](setting: str, name: str, shipped: Mapping[str, T]) -> T:
    """By its name, or as module:attribute in the user's own code."""
    try:
        return shipped[name] if name in shipped else resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise Missing(f"{setting}={name} cannot be loaded: {error}. Is its folder in PYTHONPATH?") from error


def function_of_texts(setting: str, name: str) -> OfTexts:
    function: Any = look_up(setting, name, {})

    def checked(document: str | None, candidate: str, references: Sequence[str]) -> float:
        value = function(document, candidate, list(references))
        if not (hasattr(value, "__float__") and math.isfinite(value)):
            raise UserError(f"{name} must return a finite number, and gave {value!r} for {candidate[:60]!r}.")
        return float(value)

    return checked
