"""Time and memory of each stage as the corpus grows: python -m benchmarks.scale ARTICLES.jsonl

The model is tiny and the documents are short, so what shows is the cost of handling many documents.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from segre_dist import console
from segre_dist.config import ScratchConfig
from segre_dist.model.scratch import save_random_model
from segre_dist.readers.columns import DOCUMENT
from segre_dist.readers.jsonl import read_rows, write_rows

_MODEL = ScratchConfig(vocabulary=512, width=16, layers=1, heads=1)
_DOCUMENT_WORDS, _SUMMARY_WORDS, _MAX_LENGTH, _BATCH = 24, 6, 17, 256


def rows(words: Sequence[str], count: int) -> Iterator[dict[str, str]]:
    for index, start in enumerate(np.random.default_rng(0).integers(len(words) - _DOCUMENT_WORDS, size=count).tolist()):
        own = words[start : start + _DOCUMENT_WORDS]
        yield {"id": str(index), "document": " ".join(own), "summary": " ".join(own[:_SUMMARY_WORDS])}


def measured(folder: Path, *arguments: Any) -> tuple[float, float]:
    """Processor seconds on one thread, and the peak MB allocated. Mapped files, which Linux can drop, do not count."""
    command, peak, before = [sys.executable, "-m", "segre_dist", *map(str, arguments)], 0, os.times()
    own = {"SEGRE_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    with subprocess.Popen(command, cwd=folder, env=os.environ | own, stdout=subprocess.DEVNULL) as process:
        status = Path(f"/proc/{process.pid}/status")
        while process.poll() is None:
            peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status.read_text()))])
            time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return seconds, peak * 1024 / 1e6


def stages(words: Sequence[str], count: int) -> dict[str, tuple[float, float]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with (folder / "data.jsonl").open("w") as stream:
            write_rows(stream, rows(words, count))
        save_random_model(folder / "tiny", _MODEL, (row["document"] for row in rows(words, 1000)), seed=0)
        (folder / "recipe.yaml").write_text(
            "{model: {name: tiny}, data: {train: data.jsonl}, train: {steps: 1, lr: 0.001, warmup: 1}, "
            f"decode: {{max_length: {_MAX_LENGTH}, batch_size: {_BATCH}}}}}"
        )
        decoding = ["--beams", 1, "--revisions", 0, "--batch-size", _BATCH, "--output", "predictions.jsonl"]
        commands: dict[str, list[Any]] = {
            "tokenising": ["train", "recipe.yaml", "objective.name=mle", "train.steps=0", "output_dir=tokenised"],
            "16 candidates": ["candidates", "recipe.yaml"],
            "the first update": ["train", "recipe.yaml"],
            "a resume and its update": ["train", "recipe.yaml", "train.steps=2"],
            "summarize": ["summarize", "runs/segre/model", "data.jsonl", *decoding],
            "evaluate": ["evaluate", "predictions.jsonl"],
        }
        return {stage: measured(folder, *command) for stage, command in commands.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("articles", type=Path, help="JSON Lines, from whose documents the short ones are cut")
    parser.add_argument("--documents", nargs="+", type=int, default=[30_000, 300_000])
    options = parser.parse_args()
    words = [word for row in read_rows(options.articles) for word in row.text(DOCUMENT).split()]
    found = [stages(words, count) for count in options.documents]
    console.show_table(
        ["documents", *(f"{count:,}" for count in options.documents)],
        ([stage, *("{:.1f} s, {:.0f} MB".format(*one[stage]) for one in found)] for stage in found[0]),
    )


if __name__ == "__main__":
    main()
