"""A text that knows how it differs from an earlier one, word by word."""

from difflib import SequenceMatcher
from typing import Literal, Self

from segre_dist.console import printable

Change = Literal["kept", "removed", "added"]


class Diff(str):
    """The later text. The page shows its `changes`, and every other format shows it as plain text."""

    changes: list[tuple[Change, str]]

    @classmethod
    def of(cls, before: str, after: str) -> Self:
        old, new, diff = printable(before).split(), printable(after).split(), cls(after)
        diff.changes = []
        for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            if kind in ("delete", "replace"):
                diff.changes.append(("removed", " ".join(old[old_start:old_end])))
            if kind != "delete":
                diff.changes.append(("kept" if kind == "equal" else "added", " ".join(new[start:end])))
        return diff
