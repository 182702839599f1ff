"""Which fields of a row are its document and its summary."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from segre_dist.errors import UserError
from segre_dist.readers.row import Row

DOCUMENT = ("document", "article", "text", "dialogue", "source", "src")
SUMMARY = ("summary", "highlights", "reference", "target", "tgt", "abstract")

_VAGUE = ("text", "source", "src")  # which may as well hold a headline or a publisher


@dataclass(frozen=True)
class Columns:
    """Each is the user's choice, or else the first of the usual names that a row has."""

    chosen_document: str | None = None
    chosen_summary: str | None = None
    setting: str = "data.columns.{}=NAME"  # how the user chooses

    @property
    def documents(self) -> tuple[str, ...]:
        return (self.chosen_document,) if self.chosen_document else DOCUMENT

    @property
    def summaries(self) -> tuple[str, ...]:
        return (self.chosen_summary,) if self.chosen_summary else SUMMARY

    def document(self, row: Row) -> str:
        return row.text(self.documents, self._advice("document"))

    def summary(self, row: Row) -> str:
        return row.text(self.summaries, self._advice("summary"))

    def reference(self, row: Row) -> str | list[str] | None:
        """For a row that needs no summary, and may have several. A `target` that is a number is something else."""
        if not (self.chosen_summary or row.find(self.summaries)):
            return None
        value = row.get(self.summaries, self._advice("summary"))
        if value is None or (isinstance(value, int | float) and not self.chosen_summary):
            return None
        texts = row.texts(self.summaries)
        return texts if isinstance(value, list) else texts[0]

    def checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Refuses to guess where the first document has a vague name and a far longer text stands beside it."""
        rows = iter(rows)
        for row in rows:
            name, document = row.find(self.documents), self.document(row).strip()
            if document and not self.chosen_document and name == row.find(_VAGUE):
                claimed = (name, row.find(self.summaries), row.find(("id",)), row.find(("draft",)))
                for other, value in row.fields.items():
                    if other not in claimed and isinstance(value, str) and len(value) > 2 * len(document):
                        raise UserError(
                            f"{row.where}: either {name} or the longer {other} could be the document."
                            + self._advice("document")
                        )
            yield row
            if document:
                break
        yield from rows

    def _advice(self, kind: str) -> str:
        return f" Name the {kind}'s column with {self.setting.format(kind)}."


def document_key(document: str, seed: int = 0) -> int:
    """64 bits that copies of a document share, whatever their letter case and spacing."""
    letters = "".join(document.lower().split())
    return int.from_bytes(hashlib.sha256(f"{seed}:{letters}".encode()).digest()[:8], signed=True)
