"""Candidates that BRIO's scripts have written: a .out file beside its .source file, or their JSON files."""

from collections.abc import Iterator
from pathlib import Path

from segre_dist import console
from segre_dist.data.corpus import Corpus
from segre_dist.errors import Missing, UserError
from segre_dist.readers import plain
from segre_dist.readers.columns import Columns, document_key
from segre_dist.readers.lines import File
from segre_dist.readers.sources import Source, open_source
from segre_dist.store.records import digest_of_files


def open_candidates(location: str) -> Source:
    file = File.at(Path(location).expanduser())
    if file.suffix != ".out":
        try:
            return open_source(location, "train", Columns())
        except UserError as error:
            raise type(error)(f"candidates.file: {error}") from None
    sources = plain.partner(file, ".source")
    paths = [file.path, sources.path]
    if missing := [path for path in paths if not path.is_file()]:
        raise Missing(f"candidates.file: there is no file {missing[0]}.")
    return Source(file.name, lambda: digest_of_files(paths), lambda: plain.read_candidate_lines(sources, file), paths)


def candidates_for(corpus: Corpus, source: Source) -> Iterator[list[str]]:
    """For each document in turn. The source must have them in the same order, and may have others between them."""
    rows, columns = source.rows(), Columns()
    for index, key in enumerate(corpus.keys().tolist()):
        row = next((row for row in rows if document_key(columns.document(row)) == key), None)
        if row is None:
            raise UserError(
                f"{source.name} has no candidates for the document at {corpus.where(index)}. "
                "It needs the text of each training document, in the same order."
            )
        if not (texts := [text for text in row.texts(("candidates",)) if text.strip()]):
            raise UserError(f"{row.where}: all of its candidates are blank.")
        yield texts


def check_candidates(corpus: Corpus, source: Source, count: int) -> None:
    sizes = [len(texts) for texts in candidates_for(corpus, source)]
    if max(sizes) < count:
        raise UserError(
            f"{source.name} has at most {max(sizes)} candidates for a document, and candidates.count is {count}. "
            "Lower that."
        )
    if short := [index for index, size in enumerate(sizes) if size < count]:
        console.warn(
            f"{len(short):,} documents have fewer than candidates.count={count} in {source.name}, such as "
            f"{corpus.where(short[0])}."
        )
