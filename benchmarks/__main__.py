"""Times segre-dist beside its peers. Use an idle machine. See docs/performance.md."""

import argparse
import sys
import tempfile
from itertools import islice
from pathlib import Path

import torch
import transformers

from benchmarks import search_lines
from benchmarks.line import HEADER
from benchmarks.start_lines import starts
from benchmarks.update_lines import updates
from segre_dist import console
from segre_dist.model.precision import default_device
from segre_dist.readers.columns import DOCUMENT, SUMMARY
from segre_dist.readers.jsonl import read_rows
from segre_kernels.linear import has_int8, has_native_bfloat16

_WORK = ["search", "candidates", "revision", "edits", "update", "brio", "start"]


def _options() -> argparse.Namespace:
    device = default_device()
    dtypes = {"float32": True, "bfloat16": has_native_bfloat16(device), "int8": has_int8(device)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", type=Path, help="JSON Lines with a document and a summary in each row")
    parser.add_argument("--model", default="facebook/bart-large-cnn")
    parser.add_argument("--peer-python", default=sys.executable, help="one with ctranslate2 and transformers 4.56")
    parser.add_argument("--peer", choices=["ctranslate2", "transformers"], default="ctranslate2", help="for search")
    parser.add_argument("--peer-batch", nargs="+", type=int, default=[8], help="the fastest one counts")
    parser.add_argument("--work", nargs="+", choices=_WORK, default=_WORK)
    parser.add_argument("--dtype", nargs="+", choices=list(dtypes), default=[x for x in dtypes if dtypes[x]])
    parser.add_argument("--beams", nargs="+", type=int, default=[4, 16])
    parser.add_argument("--skip", type=int, default=0, help="rows to pass over first")
    parser.add_argument("--documents", type=int, default=32, help="in the large search")
    parser.add_argument("--rounds", type=int, default=2, help="documents that are each searched alone")
    parser.add_argument("--few", type=int, default=4, help="documents for candidates and updates; revisions get twice")
    return parser.parse_args()


def main() -> None:
    options, table = _options(), []
    rows = list(islice(read_rows(options.articles), options.skip, options.skip + options.documents))
    documents, summaries = ([row.text(field) for row in rows] for field in (DOCUMENT, SUMMARY))
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    console.show(f"{options.model}, {default_device()}, {torch.get_num_threads()} threads, {versions}")
    few = (documents[: options.few], summaries[: options.few])
    lines = {
        "search": search_lines.searches(options, documents),
        "candidates": search_lines.candidates(options, documents),
        "revision": search_lines.revisions(options, documents),
        "edits": search_lines.edits(options, documents),
        "update": updates(options, *few, "segre"),
        "brio": updates(options, *few, "brio"),
        "start": starts(options),
    }
    with tempfile.TemporaryDirectory() as scratch:
        options.scratch = Path(scratch)
        for line in (line for work in options.work for line in lines[work]):
            table.append(line.cells())
            console.show("; ".join(filter(None, [*table[-1], line.note])))
    console.show_table(HEADER, table)


if __name__ == "__main__":
    main()
