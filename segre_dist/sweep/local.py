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
from segre_dist.sweep.folder import write_sweep
from segre_dist.sweep.grid import Sweep
from segre_dist.sweep.report import write_sweep_report
from segre_dist.sweep.results import Outcome, read_outcome


def run_points(sweep: Sweep) -> None:
    """Each in a process of its own, so that one which runs out of memory takes no other with it."""
    if (launch := find_launch()) and launch.size > 1:
        raise UserError("`segre sweep` starts its own ranks, one for each GPU. Under a launcher, add --index.")
    write_sweep(sweep)
    missing = [index for index, point in enumerate(sweep.points) if read_outcome(point).status != "finished"]
    console.say(f"{len(sweep.points) - len(missing)} of {len(sweep.points)} points are finished")
    for index in missing:
        arguments = ["-m", "segre_dist", "sweep", str(sweep.folder.path), f"--index={index}"]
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
    outcomes = [read_outcome(point) for point in sweep.points]
    for index, point in enumerate(sweep.points):
        if outcomes[index].status == "unfinished":
            with suppress(Busy):  # someone has started it again
                Lock(point.folder.path).release()
                outcomes[index] = Outcome("failed", "Its job, or one that it waited for, ended without a result.")
                point.folder.outcome.write(outcomes[index]._asdict())
    if not (missing := sum(outcome.status != "finished" for outcome in outcomes)):
        for point in sweep.points:
            remove_folders(point.folder.mle.saved_checkpoints())
    console.show(f"\nReport: {write_sweep_report(sweep.folder.path, outcomes)}")
    if missing:
        raise UserError(f"{missing} of {len(sweep.points)} points have no result. The same command tries them again.")
