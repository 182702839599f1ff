"""python -m benchmarks.metrics --peer-python PYTHON --rouge FILE... --pairs FILE"""

import argparse
import gc
import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.isolation import isolated
from segre_dist import console
from segre_dist.metrics.bartscore import BartScore
from segre_dist.metrics.bertscore import BertScore
from segre_dist.metrics.predictions import Prediction, read_predictions
from segre_dist.metrics.rouge import Rouge
from segre_dist.metrics.scores import score
from segre_dist.metrics.settings import Settings

Pairs = Sequence[tuple[str, str]]
Timed = tuple[Any, float]  # a row of scores for each pair, and seconds

_PEERS = Path(__file__).parent.parent / "tests" / "oracles" / "peers.py"


def our_rouge(pairs: Pairs) -> Timed:
    """Each line is a sentence, as it is for both peers. The stemmer's cache starts empty."""
    gc.freeze()  # or each collection would walk torch, which this process has loaded and `segre evaluate` has not
    started = time.perf_counter()
    found = score([Prediction(text, [reference]) for text, reference in pairs], ["rouge"], Settings(split=False)).final
    return np.transpose([found[key].by_document / 100 for key in Rouge._fields]), time.perf_counter() - started


def our_model(pairs: Pairs, kind: type[BertScore | BartScore], *arguments: Any) -> Timed:
    scorer = kind(*arguments)
    scorer.score([("A warm-up.", "For the libraries.")])
    started = time.perf_counter()
    return np.reshape(scorer.score(pairs), (len(pairs), -1)), time.perf_counter() - started


def lines(
    python: str, name: str, pairs: Pairs, ours: Timed, tools: Sequence[str], *arguments: Any
) -> Iterator[list[str]]:
    rows = "".join(json.dumps({"prediction": text, "reference": reference}) + "\n" for text, reference in pairs)
    for tool in tools:
        peer = json.loads(subprocess.check_output([python, _PEERS, tool, *map(str, arguments)], input=rows, text=True))
        gap, seconds = np.abs(ours[0] - peer["scores"]).max(), peer["seconds"]
        console.say(f"{name}, {len(pairs):,} pairs, {tool}: done")
        yield [name, tool, f"{seconds:.2f}", f"{ours[1]:.2f}", f"{seconds / ours[1]:.1f}x", f"{gap:.0e}"]


def read_pairs(path: Path, count: int | None = None) -> Pairs:
    return [(one.text, one.references[0]) for one in islice(read_predictions(path), count)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the metrics beside their reference tools. Use an idle machine.")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter for tests/oracles/peers.py")
    parser.add_argument("--rouge", nargs="+", type=Path, default=[], help="predictions files, scored whole")
    parser.add_argument("--pairs", type=Path, help="a predictions file for BERTScore and BARTScore")
    parser.add_argument("--count", type=int, default=32, help="how many of its rows")
    parser.add_argument("--work", nargs="+", choices=["bertscore", "bartscore"], default=["bertscore", "bartscore"])
    parser.add_argument("--bertscore-model", default=Settings.bertscore_model)
    parser.add_argument("--bertscore-layer", type=int, default=17)
    parser.add_argument("--bartscore-model", default=Settings.bartscore_model)
    options = parser.parse_args()
    if not options.rouge and not options.pairs:
        parser.error("give --rouge, --pairs or both")

    table: list[list[str]] = []
    for path in options.rouge:
        pairs = read_pairs(path)
        table += lines(options.peer_python, path.stem, pairs, isolated(our_rouge, pairs), ["perl", "rouge_score"])
    models = {
        "bertscore": (BertScore, ["bert_score"], [options.bertscore_model, options.bertscore_layer]),
        "bartscore": (BartScore, ["bart_loss", "bart_batched"], [options.bartscore_model]),
    }
    for name in options.work if options.pairs else ():
        (kind, tools, arguments), pairs = models[name], read_pairs(options.pairs, options.count)
        ours = isolated(our_model, pairs, kind, *arguments)
        table += lines(options.peer_python, name, pairs, ours, tools, *arguments)
    console.show_table(["seconds", "peer", "theirs", "ours", "ratio", "largest gap"], table)


if __name__ == "__main__":
    main()
