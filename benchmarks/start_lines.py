"""How soon the command answers."""

import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from statistics import median

from benchmarks.line import Line


def starts(options: Namespace) -> Iterator[Line]:
    """The median of five."""
    mistakes = {
        "a misspelt key": "train.step=1",
        "a missing file": "data.test=none.jsonl",
        "a misspelt engine": "engine=zero",
    }
    commands = {"segre --help": ["--help"]} | {name: ["run", "demo", wrong] for name, wrong in mistakes.items()}
    for name, arguments in commands.items():
        times = []
        for _ in range(5):
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "segre_dist", *arguments], cwd=options.scratch, capture_output=True
            )
            times.append(time.perf_counter() - started)
        yield Line(name, median(times), note=done.stderr.decode().strip())
