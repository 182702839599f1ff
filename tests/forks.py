"""Runs `segre` in a real process that is forked from one which has imported everything, and so starts at once."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from segre_dist.cli import main

FORKS = multiprocessing.get_context("forkserver")
_HEAVY = ["segre_dist.pipeline.run", "segre_dist.parallel.fsdp", "transformers.models.bart.modeling_bart", "conftest"]
FORKS.set_forkserver_preload(_HEAVY)


def _main(arguments, streams, environment, folder, largest_file):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None
    for number, path in streams.items():
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.argv = ["segre", *map(str, arguments)]
    main()


def start(arguments, streams, environment=None, cwd=None, largest_file=None):
    """`streams` has a path for each file descriptor to capture."""
    given = (arguments, streams, environment or dict(os.environ), cwd or Path.cwd(), largest_file)
    process = FORKS.Process(target=_main, args=given)
    process.start()
    return process


def run(arguments, timeout, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        streams = {number: Path(folder, str(number)) for number in (1, 2)}
        process = start(arguments, streams, cwd=cwd)
        process.join(timeout)
        if process.exitcode is None:
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, process.exitcode, *(x.read_text() for x in streams.values()))
