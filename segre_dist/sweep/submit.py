"""Submits a sweep's missing points to SLURM. Each waits only for its own candidates, and the report for all."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from segre_dist import console
from segre_dist.data.pool import is_complete
from segre_dist.data.token_cache import check_files
from segre_dist.errors import UserError
from segre_dist.recipe import write_recipe
from segre_dist.shipped import own_or_shipped
from segre_dist.store.run_folder import RunFolder
from segre_dist.sweep.folder import link_shared, write_sweep
from segre_dist.sweep.grid import Sweep
from segre_dist.sweep.queue import queued_jobs, site, slurm
from segre_dist.sweep.results import read_outcome


def submit_sweep(sweep: Sweep) -> None:
    for data in {point.config.data.model_dump_json(): point.config.data for point in sweep.points}.values():
        check_files(data)  # so that a bad row does not wait in the queue
    write_sweep(sweep)
    console.say(f"The cluster's settings are from {site()}. For another such file, source it first.")
    arrays = queued_jobs(sweep.folder)
    queued, earlier = {index for indices in arrays.values() for index in indices}, len(arrays)
    if queued:
        console.show(f"{len(queued)} points are in the queue already, as job {', '.join(arrays)}")
    groups: defaultdict[tuple[str | None, str | None], list[int]] = defaultdict(list)
    for index, point in enumerate(sweep.points):
        if index not in queued and read_outcome(point).status != "finished":
            groups[point.shared.get("mle"), point.shared.get("candidates")].append(index)

    mle_jobs: dict[str | None, list[str]] = {None: []}
    for (mle, pool), indices in groups.items():
        # The jobs that make what these points share run in the folder of the first.
        point = sweep.points[indices[0]]
        folder, recipe = point.folder, str(point.folder.submitted_recipe)
        link_shared(sweep, point, point.config)
        write_recipe(Path(recipe), point.config)
        if mle not in mle_jobs:
            is_trained = folder.mle.training.path.exists()
            mle_jobs[mle] = [] if is_trained else [_submit(sweep, "mle", [], "train.sh", recipe, "--mle-only")]
        before = mle_jobs[mle]
        if pool and not is_complete(folder):
            before = [_submit(sweep, "candidates", _after_ok(before), "candidates.sh", recipe)]
        options = [f"--array={','.join(map(str, indices))}", *_after_ok(before)]
        job = _submit(sweep, "points", options, "sweep.sh", str(sweep.folder.path))
        arrays[job] = arrays.get(job, []) + indices
        sweep.folder.jobs.write({"points": arrays})
    if groups or not earlier:
        waiting = [f"--dependency=afterany:{':'.join(arrays)}"] if arrays else []
        _submit(sweep, "report", waiting, "report.sh", str(sweep.folder.path))
    console.show(f"Logs:   {sweep.folder.logs}\nReport: {RunFolder(sweep.folder.path).page}, when the last job has run")


def _after_ok(jobs: Sequence[str]) -> list[str]:
    # Otherwise a job whose dependency has failed would stay in the queue, and the report behind it.
    return [f"--dependency=afterok:{':'.join(jobs)}", "--kill-on-invalid-dep=yes"] if jobs else []


def _submit(sweep: Sweep, kind: str, options: Sequence[str], script: str, *arguments: str) -> str:
    logs = sweep.folder.logs
    logs.mkdir(exist_ok=True)
    log = str(logs).replace("%", "%%") + f"/{kind}-{'%A_%a' if kind in ('candidates', 'points') else '%j'}.out"
    options = ["--parsable", f"--job-name=segre-{kind}", f"--output={log}", *options]
    done = slurm(
        "sbatch", *options, own_or_shipped("slurm", script), *arguments, options_from=f"SEGRE_SBATCH_{kind.upper()}"
    )
    if done.returncode:
        raise UserError(f"sbatch refused the {kind} job: {done.stderr.strip()} Its settings are in {site()}.")
    job = done.stdout.strip().split(";")[0]
    console.show(f"Job {job}: {kind} {' '.join(option for option in options if option.startswith(('--arr', '--dep')))}")
    return job
