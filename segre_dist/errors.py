"""Errors that the user can mend."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_MOST_LISTED = 60
_MEMORY_SIGNS = ("out of memory", "can't allocate memory", "Cannot allocate memory", "bad_alloc", "_ALLOC_FAILED")


class UserError(ValueError):
    """A mistake in the settings or the data. The message names the cause and the fix."""


class Missing(UserError):
    """An input is not at hand, so nothing is known about its content."""


class Damaged(UserError):
    """A stored file is not what was written."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers a near miss, or else lists the known names, of many only their first parts."""
    names = {one.lower(): one for one in known}
    if nearest := get_close_matches(name.lower(), names, n=1, cutoff=0.7):
        return f"Did you mean {names[nearest[0]]}?"
    listed = [re.sub(r"\..*", ".*", one) if len(names) > _MOST_LISTED else one for one in names.values()]
    return f"Choose from: {', '.join(dict.fromkeys(listed))}."


class OutOfMemory(MemoryError):
    """The message names the settings that would save memory."""


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """On a GPU torch raises its `OutOfMemoryError`, and on a CPU a plain `RuntimeError` of its allocator."""
    try:
        yield
    except OutOfMemory:
        raise
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in _MEMORY_SIGNS):
            raise OutOfMemory(f"Out of memory. {advice}") from error
        raise
