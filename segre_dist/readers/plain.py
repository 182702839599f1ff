"""Plain text: whole files, one document on each line, and the .story files of CNN/DailyMail."""

from collections.abc import Iterator
from itertools import islice

from segre_dist.errors import UserError
from segre_dist.readers.lines import File
from segre_dist.readers.marks import with_paragraphs
from segre_dist.readers.row import Row

TARGETS = {".source": ".target", ".src": ".tgt"}

_SENTENCE_ENDS = tuple(".!?'`\")\u2019\u201d")  # as in See et al.'s preprocessing


def read_whole(file: File) -> Iterator[Row]:
    lines = file.text().strip().replace("\r", "\n").split("\n")
    yield Row({"id": file.name, "document": "\n".join(map(str.rstrip, lines))}, f"{file.name}:1")


def partner(file: File, suffix: str) -> File:
    """The file beside a .source or .src file that has `suffix` in its place."""
    name = file.path.name
    place = name.lower().rindex(file.suffix)
    suffix = suffix.upper() if name[place:].isupper() else suffix
    return File.at(file.path.with_name(name[:place] + suffix + name[place + len(file.suffix) :]))


def count_lines(file: File) -> tuple[int, int]:
    """Up to the last one that is not blank, and in all."""
    filled = total = 0
    for total, (_, line) in enumerate(file.lines(), 1):
        filled = total if line.strip() else filled
    return filled, total


def read_lines(sources: File, targets: File | None = None) -> Iterator[Row]:
    """A line that is blank in every file is passed over."""
    if targets is None:
        yield from (
            Row({"document": with_paragraphs(line.strip())}, where) for where, line in sources.lines() if line.strip()
        )
        return
    filled, totals = zip(*map(count_lines, (sources, targets)), strict=True)
    if max(filled) > min(totals):
        raise UserError(
            f"{sources.name} has {totals[0]:,} lines, and {targets.name} has {totals[1]:,}. "
            "Each needs one line for each document, and all lines of a file must end alike."
        )
    for (where, document), (_, summary) in zip(sources.lines(), targets.lines(), strict=False):
        if document.strip() or summary.strip():
            yield Row({"document": with_paragraphs(document.strip()), "summary": summary.strip()}, where)


def read_candidate_lines(sources: File, candidates: File) -> Iterator[Row]:
    """BRIO's .out file has the same number of lines for each line of its .source file."""
    documents, (filled, total) = count_lines(sources)[0], count_lines(candidates)
    each = -(-filled // max(documents, 1))
    if not 0 < each * documents <= total:
        raise UserError(
            f"{candidates.name} has {total:,} lines, which is no multiple of the {documents:,} of {sources.name}."
        )
    lines = candidates.lines()
    for where, document in islice(sources.lines(), documents):
        yield Row(
            {"document": with_paragraphs(document), "candidates": [line.strip() for _, line in islice(lines, each)]},
            where,
        )


def read_story(file: File) -> Iterator[Row]:
    """A line without a final stop gets one, as in the published data set."""
    lines = [line.strip() for line in file.text().split("\n") if line.strip()]
    start = lines.index("@highlight") if "@highlight" in lines else len(lines)

    def sentences(part: list[str]) -> list[str]:
        return [line if line.endswith(_SENTENCE_ENDS) else f"{line} ." for line in part if line != "@highlight"]

    texts = {"document": " ".join(sentences(lines[:start])), "summary": "\n".join(sentences(lines[start:]))}
    yield Row({"id": file.path.name.partition(".")[0], **texts}, f"{file.name}:1")
