"""Each engine's efficiency on many GPUs, on paper: python -m benchmarks.scaling ARTICLES.jsonl

Work comes from `cost.operations` on real lengths, dealt out by the loop's own plan, and bytes from `cost.traffic`.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks import cost
from segre_dist import console
from segre_dist.config import CandidatesConfig, TrainConfig
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder
from segre_dist.model.spec import Architecture
from segre_dist.readers.columns import DOCUMENT, SUMMARY
from segre_dist.readers.jsonl import read_rows
from segre_dist.train.sampler import plan_update

_ENGINES = ["zero1", "zero2", "zero3", "fsdp"]
_JOBS = [(8, 16), (64, 256), (64, 1024)]  # GPUs, and documents in an update
_GPUS_IN_A_NODE, _UPDATES = 8, 10


def efficiency(
    config: Architecture,
    requests: Sequence[Request],
    engine: str,
    ranks: int,
    rate: float,
    link: float,
    micro_batch_tokens: int = TrainConfig().micro_batch_tokens,
) -> float:
    """Of one update, if no byte moves while a GPU computes. Ranks wait for each other wherever they exchange."""
    plan = plan_update([request.size for request in requests], ranks, micro_batch_tokens)
    work = [cost.operations(config, request) / rate for request in requests]
    seconds_RM = np.array([[sum(work[item] for item in items) for items in rank] for rank in plan])
    computing = seconds_RM.sum(1).max() if engine == "zero1" else seconds_RM.max(0).sum()
    moving = cost.traffic(config, engine, len(plan[0])) * (ranks - 1) / ranks / link
    return float(seconds_RM.sum() / ranks / (computing + moving))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", type=Path, help="JSON Lines. Their summaries stand in for candidates")
    parser.add_argument("--model", default="facebook/bart-large-cnn")
    parser.add_argument("--tflops", type=float, default=300, help="what a GPU sustains in training")
    parser.add_argument("--links", nargs=2, type=float, default=[300, 100], help="GB/s in a node, and between nodes")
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
        speeds = (1e12 * options.tflops, 1e9 * options.links[ranks > _GPUS_IN_A_NODE])
        for tokens in (TrainConfig().micro_batch_tokens, 49_152):
            found = (
                fmean(efficiency(pretrained.spec.backbone, x, name, ranks, *speeds, tokens) for x in batches)
                for name in _ENGINES
            )
            table.append([f"{ranks}, {documents:,}, {tokens:,}", *(f"{share:.0%}" for share in found)])
    console.show_table(["GPUs, batch, micro-batch tokens", *_ENGINES], table)


if __name__ == "__main__":
    main()
