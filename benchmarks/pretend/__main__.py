"""What rank 0 of 8 asks of its GPU in one update of the `cnndm` recipe: python -m benchmarks.pretend [--json]"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.pretend.stub import can_build, environment
from segre_dist import console

_ENGINES = ["default", "single", "ddp", "zero1", "zero2", "zero3", "zero3_offload", "fsdp"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--only", nargs="+", choices=[*_ENGINES, "search"], default=[*_ENGINES, "search"])
    options = parser.parse_args()
    if not can_build():
        sys.exit("The pretend GPU needs gcc, triton and the CUDA build of torch.")
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.pretend.count", folder, *options.only]
        subprocess.run(command, env=environment(Path(folder)), stdout=sys.stderr, check=True)
        rows = json.loads(Path(folder, "counts.json").read_text())
    if options.json:
        print(json.dumps(rows, indent=1))
        return
    keys = ["launches", "syncs", "collectives", "bytes_per_parameter"]
    console.show_table(["", *keys], ([name, *(f"{row[key]:,}" for key in keys)] for name, row in rows.items()))


if __name__ == "__main__":
    main()
