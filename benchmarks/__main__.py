"""python -m benchmarks ARTICLES.jsonl"""

import argparse
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import torch
import transformers

from benchmarks import decoding, training
from benchmarks.isolation import isolated
from segre_dist import console
from segre_dist.data.columns import DOCUMENT, SUMMARY
from segre_dist.data.readers.jsonl import read_rows
from segre_dist.model.precision import default_device

_WORK = ["decode", "train", "brio"]
Line = tuple[str, str, float, float, str]  # work, dtype, the peer's seconds, ours, a note


def decoding_lines(options: argparse.Namespace, documents: Sequence[str]) -> Iterator[Line]:
    for dtype in options.dtype:
        for beams in options.beams:
            task = (options.model, documents, dtype, beams)
            ours = isolated(decoding.ours, *task)
            peers = {size: isolated(decoding.stock, *task, size) for size in options.peer_batch}
            best = min(peers.values())
            same = sum(a == b for a, b in zip(ours.texts, best.texts, strict=True))
            tried = ", ".join(f"{peer.seconds / len(documents):.1f} s at batch {size}" for size, peer in peers.items())
            yield f"beam {beams}", dtype, best.seconds, ours.seconds, f"{same} texts equal; transformers took {tried}"


def training_lines(
    options: argparse.Namespace, documents: Sequence[str], summaries: Sequence[str], name: str
) -> Iterator[Line]:
    requests = isolated(training.make_requests, options.model, documents, summaries, name)
    for dtype in options.dtype:
        sides = (partial(side, name=name) for side in (training.ours, training.stock))
        ours, peer = (isolated(side, options.model, requests, dtype) for side in sides)
        note = f"peak memory {ours.peak_memory_gb:.1f} GB against {peer.peak_memory_gb:.1f} GB"
        yield "update" if name == "segre" else f"{name} update", dtype, peer.seconds, ours.seconds, note


def main() -> None:
    parser = argparse.ArgumentParser(description="Times segre-dist beside stock transformers. Use an idle machine.")
    parser.add_argument("articles", type=Path, help="JSON Lines with a document and a summary in each row")
    parser.add_argument("--model", default="facebook/bart-large-cnn")
    parser.add_argument("--documents", type=int, default=8)
    parser.add_argument("--skip", type=int, default=0, help="rows to pass over first")
    parser.add_argument("--work", nargs="+", choices=_WORK, default=_WORK)
    parser.add_argument("--dtype", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"])
    parser.add_argument("--beams", nargs="+", type=int, default=[4, 16])
    parser.add_argument("--peer-batch", nargs="+", type=int, default=[1, 4], help="the fastest one counts")
    options = parser.parse_args()

    rows = list(islice(read_rows(options.articles), options.skip, options.skip + options.documents))
    documents, summaries = ([row.text(field) for row in rows] for field in (DOCUMENT, SUMMARY))
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    console.show(
        f"{options.model}, {len(rows)} documents, {default_device()}, {torch.get_num_threads()} threads, {versions}"
    )
    table = []
    lines = {
        "decode": decoding_lines(options, documents),
        "train": training_lines(options, documents, summaries, "segre"),
        "brio": training_lines(options, documents, summaries, "brio"),
    }
    for work in options.work:
        for name, dtype, peer, ours, note in lines[work]:
            table.append([name, dtype, f"{peer / len(rows):.2f}", f"{ours / len(rows):.2f}", f"{peer / ours:.2f}x"])
            console.show(f"{name}, {dtype}: {table[-1][-1]}; {note}")
    console.show_table(["seconds a document", "dtype", "transformers", "segre-dist", "ratio"], table)


if __name__ == "__main__":
    main()
