"""Summarizes a file of documents."""

import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path

from segre_dist import console
from segre_dist.config import DecodeOptions
from segre_dist.data.jsonl import read_rows, write_rows
from segre_dist.data.sources import DOCUMENT, SUMMARY, row_id
from segre_dist.decode.settings import Search
from segre_dist.errors import UserError
from segre_dist.model.pretrained import Pretrained
from segre_dist.parallel.join import join_world
from segre_dist.parallel.world import World
from segre_dist.summarizer import Summarizer, Summary

_DRAFT = ("draft",)


@dataclass(frozen=True)
class _Input:
    id: str | int
    document: str
    reference: str | list[str] | None
    draft: str | None


def _read_inputs(path: Path) -> Iterator[_Input]:
    for position, row in enumerate(read_rows(path)):
        document = row.text(DOCUMENT)
        if not document.strip():
            raise UserError(f"{row.where}: the document is blank.")
        reference = row.get(SUMMARY) if row.find(SUMMARY) else None
        if reference is not None:
            row.texts(SUMMARY)  # checks its type
        yield _Input(row_id(row, position), document, reference, row.text(_DRAFT) if row.find(_DRAFT) else None)


def summarize_file(model: str, path: Path, output: Path | None, options: DecodeOptions, dtype: str) -> None:
    """Writes each row as it is done: to `output`, or else to standard output, where a terminal gets only the text."""
    with join_world() as world:
        _summarize_file(model, path, output, options, dtype, world)


def _summarize_file(
    model: str, path: Path, output: Path | None, options: DecodeOptions, dtype: str, world: World
) -> None:
    if world.size > 1 and not (path.is_file() and output):
        raise UserError(f"On {world.size} ranks, the input must be a file and --output must name one.")
    if output and output.exists() and output.samefile(path):
        raise UserError(f"--output {output} would overwrite the input.")
    # A first pass finds bad rows before the weights load. A pipe can be read only once, so it is held in memory.
    held = None if path.is_file() else list(_read_inputs(path))

    def inputs() -> Iterable[_Input]:
        return _read_inputs(path) if held is None else held

    has_draft = Counter(bool(one.draft and one.draft.strip()) for one in inputs())
    if not (total := has_draft.total()):
        raise UserError(f"{path} holds no documents.")
    pretrained = Pretrained.open(model)
    search = Search.of(pretrained, options)
    if options.revisions and not pretrained.extras.revises:
        console.warn(f"{model} was not trained to revise, so its revisions may be no better than its drafts.")
    if has_draft[True]:
        if not (pretrained.extras.revisions if options.revisions is None else options.revisions):
            raise UserError(f"{path} has drafts, which 0 revisions would leave as they are. Set --revisions.")
        console.say(f"Revising the drafts of {has_draft[True]:,} of {total:,} documents")
    console.say(f"Decoding with {search}")
    share, again = tee(islice(inputs(), world.rank, None, world.size))
    documents, drafts = (one.document for one in share), (one.draft for one in again)
    summarizer = Summarizer.load(pretrained, dtype, world.device)
    summaries = world.merge(summarizer.stream(documents, search, options.revisions, drafts=drafts), total)

    if not world.is_main:
        deque(summaries, maxlen=0)  # merging is a collective
        return
    if output is None and sys.stdout.isatty():
        for summary in _counted(summaries, search):
            console.show(summary.text.strip() + "\n")
        return
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    with (
        output.open("w") if output else nullcontext(sys.stdout) as stream,
        console.progress("summarize", total) as advance,
    ):
        for one, summary in zip(inputs(), _counted(summaries, search), strict=True):
            write_rows(stream, [summary.row(one.id, one.document, one.reference)])
            advance()


def _counted(summaries: Iterable[Summary], search: Search) -> Iterator[Summary]:
    """Passes the summaries on, and says at the end how many met a limit or are empty."""
    total = cut = capped = empty = 0
    for summary in summaries:
        total += 1
        cut += summary.truncated
        capped += search.is_at_limit(len(summary.versions[-1].tokens))
        empty += not summary.text.strip()
        yield summary
    console.say(f"{total:,} documents: {cut:,} cut to the model's limit, {capped:,} summaries at the length limit")
    if empty:
        console.warn(f"{empty:,} of {total:,} summaries are empty.")
