"""Submits a sweep's missing points to SLURM. Each waits only for its own candidates, and the report for all."""

import os
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from segre_dist import console
from segre_dist.data.pool import is_complete
from segre_dist.errors import UserError
from segre_dist.recipe import write_recipe
from segre_dist.shipped import shipped
from segre_dist.sweep.folder import link_shared, missing_points, write_sweep
from segre_dist.sweep.grid import Sweep
from segre_dist.sweep.sharing import mle_name, pool_name

# The site's settings are shell code, and sbatch takes the partition and the account from what they export.
_SBATCH = 'source "$1" >&2 && exec sbatch ${!2} "${@:3}"'


def submit_sweep(sweep: Sweep) -> None:
    write_sweep(sweep)
    console.say(f"The cluster's settings are from {_site()}. For another such file, source it first.")
    groups: defaultdict[tuple[str | None, str | None], list[int]] = defaultdict(list)
    for index in missing_points(sweep):
        config = sweep.points[index].config
        groups[mle_name(config), pool_name(config)].append(index)

    mle_jobs: dict[str | None, list[str]] = {None: []}
    arrays = []
    for (mle, pool), indices in groups.items():
        # The jobs that make what these points share run in the folder of the first.
        config = sweep.points[indices[0]].config
        folder, recipe = config.folder, str(config.folder / "recipe.yaml")
        link_shared(sweep, config)
        write_recipe(Path(recipe), config)
        if mle not in mle_jobs:
            is_trained = (folder / "mle" / "training.json").exists()
            mle_jobs[mle] = [] if is_trained else [_submit(sweep, "mle", [], "train.sh", recipe, "--mle-only")]
        before = mle_jobs[mle]
        if pool and not is_complete(folder / "candidates"):
            before = [_submit(sweep, "candidates", _after_ok(before), "candidates.sh", recipe)]
        options = [f"--array={','.join(map(str, indices))}", *_after_ok(before)]
        arrays.append(_submit(sweep, "points", options, "sweep.sh", str(sweep.folder)))
    waiting = [f"--dependency=afterany:{':'.join(arrays)}"] if arrays else []
    _submit(sweep, "report", waiting, "report.sh", str(sweep.folder))
    console.show(f"Logs:   {sweep.folder / 'logs'}\nReport: {sweep.folder / 'report.html'}, when the last job has run")


def _site() -> str:
    return os.environ.get("SEGRE_SITE") or str(shipped("slurm") / "site.sh")


def _after_ok(jobs: Sequence[str]) -> list[str]:
    # Otherwise a job whose dependency has failed would stay in the queue, and the report behind it.
    return [f"--dependency=afterok:{':'.join(jobs)}", "--kill-on-invalid-dep=yes"] if jobs else []


def _submit(sweep: Sweep, kind: str, options: Sequence[str], script: str, *arguments: str) -> str:
    logs = sweep.folder / "logs"
    logs.mkdir(exist_ok=True)
    log = str(logs).replace("%", "%%") + f"/{kind}-{'%A_%a' if kind in ('candidates', 'points') else '%j'}.out"
    options = ["--parsable", f"--job-name=segre-{kind}", f"--output={log}", *options]
    site = _site()
    command = ["bash", "-c", _SBATCH, "bash", site, f"SEGRE_SBATCH_{kind.upper()}", *options]
    done = subprocess.run([*command, shipped("slurm") / script, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"sbatch refused the {kind} job: {done.stderr.strip()} Its settings are in {site}.")
    job = done.stdout.strip().split(";")[0]
    console.show(f"Job {job}: {kind} {' '.join(option for option in options if option.startswith(('--arr', '--dep')))}")
    return job
