"""Each engine's speed on many GPUs over that on one, on paper: python -m benchmarks.scaling ARTICLES.jsonl

Work comes from `cost.operations` on real lengths, dealt out by the loop's own plan, and bytes from `cost.traffic`.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from benchmarks import cost
from segre_dist import console
from segre_dist.config import CandidatesConfig
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder
from segre_dist.model.spec import Architecture
from segre_dist.readers.columns import DOCUMENT, SUMMARY
from segre_dist.readers.jsonl import read_rows
from segre_dist.train.sampler import plan_update

_ENGINES = ["ddp", "zero1", "zero2", "zero3", "fsdp"]
_JOBS = [(8, 16), (8, 128), (64, 256), (64, 1024)]  # GPUs, and documents in an update
_GPUS_IN_A_NODE, _UPDATES = 8, 10
# From benchmarks.pretend: what the host launches for a micro-batch, and for one that graphs replay.
_LAUNCHES, _REPLAYED = {"zero3": 4050, "fsdp": 3550}, 950
_PLAIN_LAUNCHES, _MOST_REPLAYED, _MICRO_BATCH = 3400, 12_288, 79_000


class Speeds(NamedTuple):
    rate: float  # of a GPU's passes, in operations a second
    link: float  # bytes a second
    launch: float = 0.0  # seconds of the host for each
    step: float = 0.0  # seconds of one GPU for the optimizer and the moving average


def update_seconds(config: Architecture, requests: Sequence[Request], engine: str, ranks: int, speeds: Speeds) -> float:
    """If no byte moves while a GPU computes. A micro-batch takes its GPU's time or its host's, whichever is longer."""
    plan = plan_update([request.size for request in requests], ranks, _MICRO_BATCH)
    work = [cost.operations(config, request) / speeds.rate for request in requests]
    seconds_RM = np.array([[sum(work[item] for item in items) for items in rank] for rank in plan])
    largest = max(sum(requests[item].size for item in items) for rank in plan for items in rank)
    launches = _LAUNCHES.get(engine, _REPLAYED if largest <= _MOST_REPLAYED else _PLAIN_LAUNCHES)
    seconds_RM = seconds_RM.clip(launches * speeds.launch)
    computing = seconds_RM.sum(1).max() if engine in ("ddp", "zero1") else seconds_RM.max(0).sum()
    moving = cost.traffic(config, engine, len(plan[0])) * (ranks - 1) / ranks / speeds.link
    return float(computing + moving + speeds.step / (1 if engine == "ddp" else ranks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", type=Path, help="JSON Lines. Their summaries stand in for candidates")
    parser.add_argument("--model", default="facebook/bart-large-cnn")
    parser.add_argument("--tflops", type=float, default=300, help="what a GPU sustains in training")
    parser.add_argument("--links", nargs=2, type=float, default=[300, 100], help="GB/s in a node, and between nodes")
    parser.add_argument("--launch", type=float, default=20, help="microseconds of the host for a launch")
    parser.add_argument("--step", type=float, default=12, help="milliseconds for the optimizer and the moving average")
    options = parser.parse_args()
    pretrained, rows, rng = ModelFolder.open(options.model), list(read_rows(options.articles)), np.random.default_rng(0)
    limit, tokenizer = pretrained.tokenizer.max_source_length, pretrained.tokenizer
    sources = tokenizer.encode([row.text(DOCUMENT) for row in rows], limit)
    summaries = tokenizer.encode_summaries([row.text(SUMMARY) for row in rows], pretrained.generation["max_length"])

    def request() -> Request:
        texts = [summaries[index] for index in rng.integers(len(rows), size=1 + CandidatesConfig().count)]
        return Request(sources[rng.integers(len(rows))].tokens, texts[:1], texts[1].tokens, texts)

    table = []
    for ranks, documents in _JOBS:
        batches = [[request() for _ in range(documents)] for _ in range(_UPDATES)]
        link = 1e9 * options.links[ranks > _GPUS_IN_A_NODE]
        speeds = Speeds(1e12 * options.tflops, link, options.launch / 1e6, options.step / 1e3)
        alone, *others = (
            fmean(update_seconds(pretrained.spec.backbone, x, name, count, speeds) for x in batches)
            for name, count in [("ddp", 1), *((name, ranks) for name in _ENGINES)]
        )
        table.append([f"{ranks}, {documents:,}", *(f"{alone / one:.1f}x" for one in others)])
    console.show_table(["GPUs, documents in an update", *_ENGINES], table)


if __name__ == "__main__":
    main()
