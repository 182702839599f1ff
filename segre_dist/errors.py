"""Errors that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in the settings or the data. The message names the cause and the fix."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1, cutoff=0.5)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {', '.join(known)}."
