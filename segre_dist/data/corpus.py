"""One split of the data, tokenised once and memory-mapped."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from segre_dist import console, stopping
from segre_dist.config import DataConfig, Split
from segre_dist.data.sources import DOCUMENT, SUMMARY, Source, open_source, row_id
from segre_dist.data.tables import TOKENS, open_table, write_table
from segre_dist.data.tokenizer import Text, Tokenizer
from segre_dist.errors import UserError
from segre_dist.files import digest, read_record, write_record

VERSION = 1
_CHUNK_ROWS = 512
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "document": pa.string(),
        "summary": pa.string(),
        "source": TOKENS,
        "source_cut": pa.bool_(),
        "reference": TOKENS,
        "reference_cut": pa.bool_(),
    }
)


@dataclass
class _Facts:
    """What reading a split found."""

    digest: str = ""  # of the ids, source tokens and references, wherever the file lies and however it was saved
    blank: int = 0
    first_blank: list[str] = field(default_factory=list)


class Corpus:
    def __init__(self, table: pa.Table, digest: str) -> None:
        self._table, self.digest = table, digest

    def __len__(self) -> int:
        return self._table.num_rows

    def id(self, index: int) -> str:
        return self._table["id"][index].as_py()

    def document(self, index: int) -> str:
        return self._table["document"][index].as_py()

    def summary(self, index: int) -> str:
        return self._table["summary"][index].as_py()

    def source(self, index: int) -> Text:
        return self._text("source", index)

    def reference(self, index: int) -> Text:
        return self._text("reference", index)

    def lengths(self, column: str) -> NDArray[np.int32]:
        """Token counts of every `source` or `reference`, without reading the tokens."""
        return pc.list_value_length(self._table[column]).to_numpy()

    def _text(self, column: str, index: int) -> Text:
        return Text(self._table[column][index].values.to_numpy(), self._table[f"{column}_cut"][index].as_py())


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SEGRE_CACHE") or home / "segre")


def load_corpus(data: DataConfig, split: Split, tokenizer: Tokenizer, source_limit: int, summary_limit: int) -> Corpus:
    source = open_source(getattr(data, split), split, data.config)
    rows = getattr(data.limit, split)
    key = digest(
        VERSION, source.fingerprint, split, rows, data.skip_blank, tokenizer.fingerprint, source_limit, summary_limit
    )
    table_path, facts_path = (cache_folder() / "tokens" / f"{key}.{suffix}" for suffix in ("arrow", "json"))
    if not (facts_path.exists() and table_path.exists()):
        console.say(f"Tokenising {source.name}")
        facts = _Facts()
        kept = islice(_examples(source, split, data.skip_blank, facts), rows)
        write_table(table_path, _SCHEMA, _tokenised(kept, tokenizer, source_limit, summary_limit, facts))
        write_record(facts_path, VERSION, asdict(facts))
    facts, table = _Facts(**read_record(facts_path, VERSION)), open_table(table_path)
    if not table.num_rows:
        raise UserError(f"data.{split}: {source.name} has no usable rows.")

    notes = [f"{table.num_rows:,} documents", f"{pc.sum(table['source_cut']).as_py():,} cut to {source_limit:,} tokens"]
    if split == "train" and (long := pc.sum(table["reference_cut"]).as_py()):
        notes.append(f"{long:,} references cut to {summary_limit:,}")
    if facts.blank:
        fate = "kept" if split == "test" else "skipped"
        notes.append(f"{facts.blank:,} blank rows {fate} (first: {', '.join(facts.first_blank)})")
    console.say(f"{split}: {', '.join(notes)}")
    return Corpus(table, facts.digest)


def _examples(source: Source, split: Split, skip_blank: bool, facts: _Facts) -> Iterator[tuple[str, str, str]]:
    for position, row in enumerate(source.rows()):
        document, summary = row.text(DOCUMENT), row.text(SUMMARY)
        if not (document.strip() and summary.strip()):
            if not skip_blank:
                blank = "summary" if document.strip() else "document"
                raise UserError(f"{row.where}: the {blank} is blank. Mend the row, or set data.skip_blank=true.")
            facts.blank += 1
            facts.first_blank = [*facts.first_blank, row.where][:3]
            # Published test scores are over every row.
            if split != "test":
                continue
        yield str(row_id(row, position)), document, summary


def _tokenised(
    examples: Iterator[tuple[str, str, str]], tokenizer: Tokenizer, source_limit: int, summary_limit: int, facts: _Facts
) -> Iterator[dict[str, Any]]:
    content = hashlib.sha256()
    while chunk := list(islice(examples, _CHUNK_ROWS)):
        if stopping.wanted.is_set():
            raise stopping.Stopped
        ids, documents, summaries = zip(*chunk, strict=True)
        sources = tokenizer.encode(documents, source_limit)
        references = tokenizer.encode_summaries(summaries, summary_limit, documents, source_limit)
        for name, summary, source in zip(ids, summaries, sources, strict=True):
            content.update(json.dumps([name, summary, len(source.tokens)]).encode() + source.tokens.tobytes())
        columns: dict[str, Any] = {"id": ids, "document": documents, "summary": summaries}
        for column, texts in (("source", sources), ("reference", references)):
            columns |= {column: [text.tokens for text in texts], f"{column}_cut": [text.cut for text in texts]}
        yield columns
    facts.digest = content.hexdigest()[:24]
