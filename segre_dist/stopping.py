"""A signal only sets a flag. Long loops look at it, save, and raise `Stopped`."""

import os
import signal
import sys
import threading
from types import FrameType

EXIT_CODE = 75  # EX_TEMPFAIL, on which the SLURM scripts requeue

wanted = threading.Event()


class Stopped(Exception):
    """The job has saved what it can. The same command goes on from there."""


def listen() -> None:
    """For SLURM's warning of the time limit (USR1), for pre-emption (TERM) and for Ctrl-C."""
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, _note)


def _note(number: int, frame: FrameType | None) -> None:
    wanted.set()
    if number == signal.SIGINT:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Not `print`, whose buffer the interrupted code may be holding.
        os.write(sys.stderr.fileno(), b"\nSaving before the end. Press Ctrl-C again to quit at once.\n")
