"""Runs a sweep's points one after another on this machine, and draws the conclusion."""

__lazy_modules__ = ["torch"]

import subprocess
import sys
import time
from contextlib import suppress

import torch

from segre_dist import console, stopping
from segre_dist.errors import UserError
from segre_dist.parallel.launch import find_launch
from segre_dist.store.atomic import remove_folders
from segre_dist.store.lock import Busy, Lock
from segre_dist.sweep.folder import Outcome, missing_points, read_outcome, write_outcome, write_sweep
from segre_dist.sweep.grid import Sweep
from segre_dist.sweep.report import write_sweep_report


def run_points(sweep: Sweep) -> None:
    """Each in a process of its own, so that one which runs out of memory takes no other with it."""
    if (launch := find_launch()) and launch.size > 1:
        raise UserError("`segre sweep` starts its own ranks, one for each GPU. Under a launcher, add --index.")
    write_sweep(sweep)
    missing = missing_points(sweep)
    console.say(f"{len(sweep.points) - len(missing)} of {len(sweep.points)} points are finished")
    for index in missing:
        arguments = ["-m", "segre_dist", "sweep", str(sweep.folder), f"--index={index}"]
        with subprocess.Popen([sys.executable, *_launcher(sweep.points[index].config.engine), *arguments]) as job:
            while job.poll() is None:
                time.sleep(0.1)  # not the event's own `wait`, whose lock the signal handler needs
                if stopping.wanted.is_set():
                    job.terminate()
                    job.wait()
        if stopping.wanted.is_set():
            raise stopping.Stopped


def _launcher(engine: str | None) -> list[str]:
    ranks = max(torch.cuda.device_count(), 1)
    if engine == "single" or (engine is None and ranks == 1):
        return []
    return ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]


def conclude_sweep(sweep: Sweep) -> None:
    """For when no job of the sweep is left. A point that was killed, or never started, could not record its failure."""
    write_sweep(sweep)
    for point in sweep.points:
        if read_outcome(point).status == "unfinished":
            with suppress(Busy):  # someone has started it again
                Lock(point.folder).release()
                write_outcome(point, Outcome("failed", "Its job, or one that it waited for, ended without a result."))
    if not missing_points(sweep):
        remove_folders(sweep.folder.glob("shared/mle-*/checkpoints/step-*"))
    console.show(f"\nReport: {write_sweep_report(sweep.folder)}")
    if missing := missing_points(sweep):
        raise UserError(
            f"{len(missing)} of {len(sweep.points)} points have no result. The same command tries them again."
        )
