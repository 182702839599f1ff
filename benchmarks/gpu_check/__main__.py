"""python -m benchmarks.gpu_check"""

import argparse
import json
import os
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.gpu_check import correctness
from benchmarks.gpu_check.plan import SIZES, Row
from benchmarks.gpu_check.timings import TIMINGS, prepare, timed_rows
from benchmarks.isolation import isolated
from segre_dist import console
from segre_dist.doctor.machine import ENGINES

_BUDGET = 480  # seconds


def _options() -> argparse.Namespace:
    parts = ["correctness", *TIMINGS]
    parser = argparse.ArgumentParser(description="Tests and times the GPU path. Use an idle device.")
    parser.add_argument("--size", choices=SIZES, default="real" if torch.cuda.is_available() else "tiny")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--engines", nargs="+", choices=ENGINES, default=list(ENGINES), help="the first is the baseline"
    )
    parser.add_argument("--output", type=Path, default=Path("runs/gpu-check.json"))
    return parser.parse_args()


def _cells(row: Row) -> list[str]:
    numbers = ["" if x is None else f"{x:.3g} {row.unit}".strip() for x in (row.value, row.baseline)]
    goal = f">= {row.at_least:g}" if row.at_least else f"<= {row.at_most:g}" if row.at_most else ""
    return [row.name, *numbers, goal, "missed" if row.meets_goal is False else row.status]


def main() -> None:
    options, started = _options(), time.monotonic()
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    size, has_goals = SIZES[options.size], options.size == "real" and torch.cuda.is_available()
    rows: list[Row] = []

    def record(*found: Row) -> None:
        """Writes all rows so far, so that a check which is cut short leaves its results."""
        rows.extend(row if has_goals else replace(row, at_least=None, at_most=None) for row in found)
        results = [asdict(row) | {"meets_goal": row.meets_goal} for row in rows]
        options.output.write_text(json.dumps({"size": options.size, **machine, "rows": results}, indent=1))

    with TemporaryDirectory() as folder:
        model = Path(folder, "model")
        machine = isolated(prepare, model, size)
        for part in options.parts:
            console.say(f"{time.monotonic() - started:.0f} s: {part}")
            try:
                if part == "correctness":
                    record(*correctness.measure(model, size, options.engines))
                else:
                    record(*isolated(timed_rows, part, model, size))
            except RuntimeError as error:  # its process died
                record(Row(part, status="failed", details={"log": str(error)}))
    record(Row("this check", time.monotonic() - started, "s", at_most=_BUDGET))

    failures = [row for row in rows if row.status == "failed"]
    for row in failures:
        console.warn(f"{row.name} failed. {row.details.get('log', row.details)}")
    console.show(f"{machine['device']}; {machine['dtype']}; {machine['kernels']}; {options.size} size")
    console.show_table(["", "segre-dist", "baseline", "goal", ""], map(_cells, rows))
    console.show(f"All numbers are in {options.output}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
