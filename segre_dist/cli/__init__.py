"""The `segre` command: parse, call, print."""

import io
import os
import sys

from segre_dist import console, stopping
from segre_dist.cli.commands import app
from segre_dist.errors import OutOfMemory, UserError


def main() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose locale may be ASCII, as on some compute nodes
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="segre")
    except stopping.Stopped:
        console.say("Stopped. The same command goes on from here.")
        sys.exit(stopping.EXIT_CODE)
    except (UserError, OutOfMemory, FloatingPointError, OSError) as error:
        # Not through the console, which only rank 0 prints to.
        sys.exit(f"Error: {error}")
