"""Reads and tokenises a split once, and says what it holds."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from segre_dist import console, stopping
from segre_dist.config import DataConfig, Split
from segre_dist.data.corpus import SCHEMA, Corpus
from segre_dist.data.splits import columns_of, open_split
from segre_dist.data.tokenizer import Tokenizer
from segre_dist.errors import UserError
from segre_dist.readers.columns import document_key
from segre_dist.readers.sources import Source, is_hub_name
from segre_dist.store.records import Record, digest
from segre_dist.store.tables import is_whole, open_table, write_table

VERSION = 4
_CHUNK_ROWS, _CHUNK_CHARACTERS = 512, 4_000_000


class _Example(NamedTuple):
    id: str
    where: str
    document: str
    summary: str
    others: list[str]  # further references


@dataclass
class _Facts:
    """What reading a split found."""

    digest: str = ""  # of the ids, source tokens and references, wherever the file lies and however it was saved
    text_digest: str = ""  # of the documents before they are cut
    blank: int = 0
    first_blank: list[str] = field(default_factory=list)
    repeated_ids: int = 0
    first_repeated: str = ""


def cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SEGRE_CACHE") or home / "segre")


def load_corpus(data: DataConfig, split: Split, tokenizer: Tokenizer, summary_limit: int) -> Corpus:
    source, rows, source_limit = open_split(data, split), getattr(data.limit, split), tokenizer.max_source_length
    reading = data.model_dump(exclude={*get_args(Split), "limit", "overlap"})
    key = digest(VERSION, source.name, source.fingerprint(), split, rows, reading, tokenizer.fingerprint, summary_limit)
    table_path = cache_folder() / "tokens" / f"{key}.arrow"
    stored = Record(table_path.with_suffix(".json"), VERSION)
    if not (stored.path.exists() and is_whole(table_path)):
        console.say(f"Tokenising {source.name}")
        facts = _Facts()
        chunks = _chunks(islice(_examples(source, split, data, facts), rows))
        write_table(table_path, SCHEMA, _tokenised(chunks, tokenizer, source_limit, summary_limit, facts))
        stored.write(asdict(facts))
    facts = _Facts(**stored.read())
    if not len(corpus := Corpus(open_table(table_path, is_checked=True), facts.digest, facts.text_digest)):
        raise UserError(f"data.{split}: {source.name} has no usable rows.")
    _describe(corpus, split, facts, source_limit, summary_limit)
    return corpus


def check_files(data: DataConfig) -> None:
    """Reads every row that a run would, apart from the hub's."""
    for split in filter(data.has, get_args(Split)):
        if not is_hub_name(location := getattr(data, split) or data.train) or Path(location).exists():
            deque(islice(_examples(open_split(data, split), split, data, _Facts()), getattr(data.limit, split)), 0)


def _describe(corpus: Corpus, split: Split, facts: _Facts, source_limit: int, summary_limit: int) -> None:
    lost = corpus.lost("source")
    notes = [f"{len(corpus):,} documents", f"{np.count_nonzero(lost):,} cut to {source_limit:,} tokens"]
    if split == "train" and (long := np.count_nonzero(corpus.lost("reference"))):
        notes.append(f"{long:,} references cut to {summary_limit:,}")
    if facts.blank:
        fate = "kept" if split == "test" else "skipped"
        notes.append(f"{facts.blank:,} blank rows {fate} (first: {', '.join(facts.first_blank)})")
    if facts.repeated_ids:
        notes.append(f"{facts.repeated_ids:,} rows with an earlier row's id kept (first: {facts.first_repeated})")
    console.say(f"{split}: {', '.join(notes)}")
    lengths = " / ".join(f"{x:,.0f}" for x in np.percentile(corpus.lengths("source") + lost, [50, 90, 99, 100]))
    console.say(
        f"{split}: {lengths} tokens at the 50th / 90th / 99th / 100th percentile; "
        f"the limit cuts {corpus.share_lost():.0%} of all tokens"
    )


def _examples(source: Source, split: Split, data: DataConfig, facts: _Facts) -> Iterator[_Example]:
    columns, ids = columns_of(data, split), set()
    for position, row in enumerate(source.rows()):
        document, (summary, *others) = columns.document(row), columns.references(row)
        if not (document.strip() and summary.strip()):
            if not data.skip_blank:
                blank = "summary" if document.strip() else "document"
                raise UserError(f"{row.where}: the {blank} is blank. Mend the row, or set data.skip_blank=true.")
            facts.blank += 1
            facts.first_blank = [*facts.first_blank, row.where][:3]
            # Published test scores are over every row.
            if split != "test":
                continue
        if (id := str(position if (own := columns.id(row)) is None else own)) in ids:
            facts.repeated_ids += 1
            facts.first_repeated = facts.first_repeated or row.where
        ids.add(id)
        yield _Example(id, row.where, document, summary, others)


def _chunks(examples: Iterable[_Example]) -> Iterator[list[_Example]]:
    chunk, size = [], 0
    for example in examples:
        chunk.append(example)
        size += len(example.document) + len(example.summary)
        if len(chunk) == _CHUNK_ROWS or size >= _CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    yield from filter(None, [chunk])


def _tokenised(
    chunks: Iterable[list[_Example]], tokenizer: Tokenizer, source_limit: int, summary_limit: int, facts: _Facts
) -> Iterator[dict[str, Any]]:
    content, text = hashlib.sha256(), hashlib.sha256()
    for chunk in chunks:
        if stopping.wanted.is_set():
            raise stopping.Stopped
        columns: dict[str, Any] = dict(zip(_Example._fields, zip(*chunk, strict=True), strict=True))
        sources = tokenizer.encode(columns["document"], source_limit)
        references = tokenizer.encode_summaries(columns["summary"], summary_limit, columns["document"], source_limit)
        for one, source in zip(chunk, sources, strict=True):
            described = json.dumps([one.id, one.summary, len(source.tokens), *one.others])
            content.update(described.encode() + source.tokens.tobytes())
            text.update(json.dumps(one.document).encode())
        for column, texts in (("source", sources), ("reference", references)):
            columns |= {column: [text.tokens for text in texts], f"{column}_lost": [text.lost for text in texts]}
        yield columns | {"key": [document_key(one.document) for one in chunk]}
    facts.digest, facts.text_digest = content.hexdigest()[:24], text.hexdigest()[:24]
