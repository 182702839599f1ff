"""`segre summarize`: checks all of its input, and then writes each summary as it is done."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import islice, tee
from pathlib import Path

from segre_dist import console
from segre_dist.config import DecodeOptions
from segre_dist.decode.search import Search
from segre_dist.errors import UserError, memory_advice
from segre_dist.model.folder import ModelFolder
from segre_dist.parallel.join import join_world
from segre_dist.readers.inputs import Inputs
from segre_dist.readers.jsonl import write_rows
from segre_dist.summarizer import Summarizer, Summary


def summarize_inputs(
    model: str,
    inputs: Inputs,
    output: Path | None,
    options: DecodeOptions,
    dtype: str = "auto",
    adjust: Callable[[ModelFolder], ModelFolder] = lambda opened: opened,
) -> None:
    """Writes to `output`, or else to standard output, where a terminal gets only the text."""
    with join_world() as world, memory_advice("Lower --batch-size, --beams or --samples, or use --dtype bfloat16."):
        if world.size > 1 and (inputs.has_pipe or not output):
            raise UserError(f"On {world.size} ranks, the input must be a file and --output must name one.")
        if output and output.exists() and any(map(output.samefile, [*inputs.paths, *_files_of(model)])):
            raise UserError(f"--output {output} would overwrite the input.")
        has_draft = Counter(bool(one.draft and one.draft.strip()) for one in inputs)
        if not (total := has_draft.total()):
            raise UserError(f"{inputs.name} holds no documents.")
        pretrained = adjust(opened := ModelFolder.open(model))
        search = Search.of(pretrained, options)
        if pretrained.spec.window and not opened.spec.window:
            console.warn(f"{model} was not trained on chunks, and may write better summaries from a document's head.")
        if not search.reads_drafts:
            pretrained = pretrained.with_spec(revises=False, drafts=1)
        elif not pretrained.spec.revises:
            console.warn(f"{model} was not trained to revise, so its revisions may be no better than its drafts.")
        if options.reviser and not search.revisions:
            console.warn("--reviser has no effect with 0 revisions. Set --revisions.")
        if has_draft[True]:
            if not search.revisions:
                raise UserError(f"{inputs.name} has drafts, which 0 revisions would not change. Set --revisions.")
            console.say(f"Revising the drafts of {has_draft[True]:,} of {total:,} documents")
        console.say(f"Decoding with {search}")
        share, again = tee(islice(inputs, world.rank, None, world.size))
        documents, drafts = (one.document for one in share), (one.draft for one in again)
        summarizer = Summarizer.load(pretrained, dtype, world.device)
        if world.device.type == "cuda":
            console.say(f"Up to {summarizer.batch_size(search)} documents at a time")
        summaries = world.merge(summarizer.stream(documents, search, drafts), total)
        if world.is_main:
            _write(inputs, _counted(summaries, search, bool(pretrained.spec.window)), total, output)
        else:
            deque(summaries, maxlen=0)  # merging is a collective


def _files_of(model: str) -> list[Path]:
    """A model's own, and not earlier predictions that lie beside them."""
    return [path for path in Path(model).expanduser().glob("*.*") if path.suffix != ".jsonl"]


def _write(inputs: Inputs, summaries: Iterable[Summary], total: int, output: Path | None) -> None:
    if output is None and sys.stdout.isatty():
        for summary in summaries:
            ranked = "".join(f"{one.score:9.4f}  {one.text.strip()}\n" for one in summary.candidates)
            console.show(f"{summary.text.strip()}\n{ranked}")
        return
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
    with (
        output.open("w") if output else nullcontext(sys.stdout) as stream,
        console.progress("summarize", total) as advance,
    ):
        try:
            for one, summary in zip(inputs, summaries, strict=True):
                write_rows(stream, [summary.row(one.id, one.document, one.reference)])
                advance()
        except KeyboardInterrupt:
            console.say(f"Stopped. The summaries so far are in {output or 'the output'}.")
            raise


def _counted(summaries: Iterable[Summary], search: Search, is_chunked: bool) -> Iterator[Summary]:
    """Passes the summaries on, and says at the end how many met a limit or are empty."""
    total = cut = capped = empty = 0
    for summary in summaries:
        total += 1
        cut += summary.truncated
        capped += search.is_at_limit(len(summary.versions[-1].tokens))
        empty += not summary.text.strip()
        yield summary
    console.say(f"{total:,} documents: {cut:,} cut to the model's limit, {capped:,} summaries at the length limit")
    if cut and not is_chunked:
        console.say("To read long documents whole, train with data.truncation=chunks, or try --truncation chunks.")
    if empty:
        console.warn(f"{empty:,} of {total:,} summaries are empty.")
