"""What published data sets and models write in place of a line break. Left in, each would count as a word."""

import re

# Of PEGASUS, PreSumm, OpenNMT, and the arXiv and PubMed data.
_SENTENCE_MARK = re.compile(r"<(?:n|q|/?t|/?S)>")


def has_marks(summary: str) -> bool:
    return bool(_SENTENCE_MARK.search(summary))


def with_line_breaks(summary: str) -> str:
    sentences = _SENTENCE_MARK.split(summary)
    return "\n".join(filter(None, map(str.strip, sentences))) if len(sentences) > 1 else summary


def with_paragraphs(document: str) -> str:
    """As the loader of Multi-News reads it."""
    return document.replace("NEWLINE_CHAR", "\n")
