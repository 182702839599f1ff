"""SLURM's commands under the site's settings, and which of a sweep's jobs are still in its queue."""

import os
import re
import subprocess
from pathlib import Path

from segre_dist.errors import UserError
from segre_dist.shipped import own_or_shipped
from segre_dist.store.run_folder import SweepFolder


def site() -> str:
    return os.environ.get("SEGRE_SITE") or str(own_or_shipped("slurm", "site.sh"))


def slurm(command: str, *arguments: str | Path, options_from: str = "") -> subprocess.CompletedProcess[str]:
    """The site's settings are shell code, and SLURM takes the partition and the account from what they export."""
    script = f'source "$1" >&2 && exec {command} {options_from and "$" + options_from} "${{@:2}}"'
    return subprocess.run(["bash", "-c", script, "bash", site(), *arguments], capture_output=True, text=True)


def queued_jobs(folder: SweepFolder) -> dict[str, list[int]]:
    """For each array of points that is waiting or running, those of its points that are."""
    if not (submitted := folder.jobs.read().get("points")):
        return {}
    # Asked by their ids, squeue fails once it has forgotten the jobs.
    done = slurm("squeue", "--noheader", "--array", "--format=%i")
    if done.returncode:
        raise UserError(
            f"squeue cannot tell whether this sweep's jobs are still in the queue: {done.stderr.strip()} "
            f"If none is, delete {folder.jobs.path}."
        )
    queued: dict[str, list[int]] = {}
    for job, task in re.findall(r"^\s*(\d+)(?:_(\d+))?", done.stdout, re.MULTILINE):
        if job in submitted:
            queued.setdefault(job, []).extend([int(task)] if task else submitted[job])
    return queued
