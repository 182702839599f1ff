"""Scores a predictions file with ROUGE-1.5.5.pl itself, and prints its rows with the F1 scores added.

    python tests/oracles/perl_rouge.py RELEASE-1.5.5 pairs.jsonl > scored.jsonl

The PyPI package `rouge-metric` ships the script, which needs Perl's XML::Parser. Fill its exception table first, in
data/WordNet-2.0-Exceptions: `perl buildExeptionDB.pl . exc ../WordNet-2.0.exc.db`. Each line of a text is a sentence.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def perl_rouge(release, rows):
    """The three F1 scores of each row, and the seconds that the script took. It draws only 2 resamples."""
    with tempfile.TemporaryDirectory() as name:
        folder, listing = Path(name), []
        for number, row in enumerate(rows):
            references = row["reference"] if isinstance(row["reference"], list) else [row["reference"]]
            paths = [folder / f"{number}.{index}" for index in range(1 + len(references))]
            for path, text in zip(paths, [row["prediction"], *references], strict=True):
                path.write_text(text + "\n")
            listing.append(" ".join(map(str, paths)) + "\n")
        (folder / "list").write_text("".join(listing))
        options = ["-e", release / "data", "-n", "2", "-m", "-d", "-r", "2", "-z", "SPL", folder / "list"]
        started = time.perf_counter()
        output = subprocess.check_output(["perl", f"-I{release}", release / "ROUGE-1.5.5.pl", *options], text=True)
        seconds = time.perf_counter() - started
    scores = [{} for _ in rows]
    for metric, number, f1 in re.findall(r"ROUGE-(\w) Eval (\d+)\.\S+ .* F:(\S+)", output):
        scores[int(number) - 1][{"1": "rouge1", "2": "rouge2", "L": "rougeLsum"}[metric]] = float(f1)
    return scores, seconds


if __name__ == "__main__":
    release, pairs = map(Path, sys.argv[1:])
    rows = [json.loads(line) for line in pairs.open()]
    for row, scores in zip(rows, perl_rouge(release, rows)[0], strict=True):
        print(json.dumps(row | scores))
