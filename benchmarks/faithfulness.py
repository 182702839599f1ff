"""How well entailment classifiers tell faithful summaries from others. See docs/metrics.md."""

import argparse
import time
from pathlib import Path

import numpy as np

from segre_dist import console
from segre_dist.metrics.bootstrap import RESAMPLES, Array
from segre_dist.metrics.faithfulness import Entailment, mean_support
from segre_dist.readers.jsonl import read_rows


def roc_area(faithful: Array, other: Array) -> float:
    """The chance that a faithful summary scores above another one, with ties as half."""
    return float(np.sign(faithful[:, None] - other).mean() + 1) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labelled", type=Path, help="JSON Lines with a document, a prediction and faithful, 0 or 1")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--each", type=int, default=10**9, help="at most so many random rows of each label")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    rows = [row.fields for row in read_rows(options.labelled)]
    sides = [
        [rows[at] for at in rng.permutation(len(rows)) if rows[at]["faithful"] == x][: options.each] for x in (1, 0)
    ]
    for name in options.models:
        model, started = Entailment(name), time.perf_counter()
        scores = [
            np.array([mean_support(*model.sentences(row["document"], [row["prediction"]])) for row in side])
            for side in sides
        ]
        seconds = (time.perf_counter() - started) / sum(map(len, sides))
        areas = [roc_area(*(rng.choice(side, len(side)) for side in scores)) for _ in range(RESAMPLES)]
        low, high = np.percentile(areas, [2.5, 97.5])
        counts = " and ".join(str(len(side)) for side in sides)
        console.show(f"{name}: {roc_area(*scores):.2f} [{low:.2f}, {high:.2f}] on {counts}, {seconds:.1f} s each")


if __name__ == "__main__":
    main()
