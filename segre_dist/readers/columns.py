"""Which fields of a row are its document, its references and its id."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from segre_dist.config import Lists
from segre_dist.errors import UserError
from segre_dist.readers.marks import has_marks, with_line_breaks
from segre_dist.readers.row import Row, plain_name

DOCUMENT = ("document", "article", "text", "dialogue", "source", "src")
SUMMARY = ("summary", "highlights", "reference", "target", "tgt", "abstract")
PLURALS = ("references", "summaries")

_VAGUE = ("text", "source", "src")  # which may as well hold a headline or a publisher
_OF_SENTENCES = re.compile("highlight|abstract|sent")  # in the name of a list that is one text
_ONE_WORD = re.compile(r"[!-~]+")  # such as a file name or an address


@dataclass(frozen=True)
class Columns:
    """Each is the user's choice, or else the first of the usual names that a row has."""

    chosen_document: str | None = None
    chosen_summary: str | None = None
    setting: str = "data.columns.{}=NAME"  # how the user chooses
    chosen_id: str | None = None
    lists: Lists | None = None

    @property
    def documents(self) -> tuple[str, ...]:
        return (self.chosen_document,) if self.chosen_document else DOCUMENT

    @property
    def summaries(self) -> tuple[str, ...]:
        return (self.chosen_summary,) if self.chosen_summary else SUMMARY

    @property
    def all_summaries(self) -> tuple[str, ...]:
        """For finding a table's header."""
        return (*self.summaries, *PLURALS, *(f"{name}{end}" for name in self.summaries for end in ("1", "_1", " 1")))

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.chosen_id or "id",)

    def id(self, row: Row) -> str | int | None:
        if self.chosen_id:
            row.get(self.ids, self._advice("id"))
        return row.id(self.ids)

    def document(self, row: Row) -> str:
        """A list is its sentences."""
        row.get(self.documents, self._advice("document"))
        return " ".join(row.texts(self.documents))

    def summary(self, row: Row) -> str:
        """The first reference, which is the one that training takes."""
        return self.references(row)[0]

    def references(self, row: Row) -> list[str]:
        """Without blank ones, unless there is no other."""
        if not (names := self._reference_names(row)):
            row.get(self.summaries, self._advice("summary"))
            raise UserError(f"{row.where}: one column cannot be both the document and the summary.")
        texts = [with_line_breaks(text) for name in names for text in self._references_in(row, name)]
        return [text for text in texts if text.strip()] or texts[:1]

    def reference(self, row: Row) -> str | list[str] | None:
        """For a row that needs no summary. A `target` that is a number or an object is something else."""
        values = [row.fields[name] for name in self._reference_names(row)]
        if self.chosen_summary and not values:
            row.get(self.summaries, self._advice("summary"))
        if not any(_is_text(value) or (self.chosen_summary and value is not None) for value in values):
            return None
        texts = self.references(row)
        return texts if len(texts) > 1 else texts[0]

    def _reference_names(self, row: Row) -> list[str]:
        """One column, or numbered ones such as summary1 to summary3."""
        names, document = (*self.summaries, *PLURALS * (not self.chosen_summary)), row.find(self.documents)
        if name := next((key for key in (row.find((one,)) for one in names) if key and key != document), None):
            return [name]
        for stem in self.summaries:
            pattern = re.compile(rf"{re.escape(plain_name(stem))}[ _.-]?(\d{{1,3}})")
            if numbered := [
                (int(found[1]), key) for key in row.fields if (found := pattern.fullmatch(plain_name(key)))
            ]:
                return [key for _, key in sorted(numbered)]
        return []

    def _references_in(self, row: Row, name: str) -> list[str]:
        texts, lists, plain = row.texts((name,)), self.lists, plain_name(name)
        if len(texts) > 1 and not lists:
            if all(text.lstrip().startswith("<") and has_marks(text) for text in texts) or _OF_SENTENCES.search(plain):
                lists = "sentences"
            elif plain not in (*PLURALS, "reference") and isinstance(
                row.fields.get(row.find(self.documents) or ""), list
            ):
                how = "data.columns.lists={}" if "=" in self.setting else "--lists {}"
                raise UserError(
                    f"{row.where}: the list in {name} could be one summary's sentences or several references. "
                    f"Give {how.format('sentences')} or {how.format('references')}."
                )
        return ["\n".join(texts)] if lists == "sentences" else texts

    def checked(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Refuses to guess where, in the first row with a document, two columns could be that or its summary."""
        rows = iter(rows)
        for row in rows:
            if document := self.document(row).strip():
                self._check_document(row, document)
                self.check_summary(row)
            yield row
            if document:
                break
        yield from rows

    def _check_document(self, row: Row, document: str) -> None:
        name = row.find(self.documents)
        claimed = (name, *self._reference_names(row), *map(row.find, (self.ids, ("draft",), ("prediction",))))
        for other, value in () if self.chosen_document else row.fields.items():
            is_rival = name == row.find(_VAGUE) or plain_name(other) in DOCUMENT or _ONE_WORD.fullmatch(document)
            if is_rival and other not in claimed and isinstance(value, str) and len(value) > 2 * len(document):
                raise UserError(
                    f"{row.where}: either {name} or the longer {other} could be the document."
                    + self._advice("document")
                )

    def check_summary(self, row: Row) -> None:
        found = {key: x for key, x in row.fields.items() if plain_name(key) in self.summaries and x and _is_text(x)}
        found.pop(row.find(self.documents) or "", None)
        if len({str(value) for value in found.values()}) > 1:
            raise UserError(f"{row.where}: either {' or '.join(found)} could be the summary." + self._advice("summary"))

    def _advice(self, kind: str) -> str:
        return f" Name the {kind}'s column with {self.setting.format(kind)}."


def _is_text(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and any(isinstance(item, str) for item in value))


def document_key(document: str, seed: int = 0) -> int:
    """64 bits that copies of a document share, whatever their letter case and spacing."""
    letters = "".join(document.lower().split())
    return int.from_bytes(hashlib.sha256(f"{seed}:{letters}".encode()).digest()[:8], signed=True)
