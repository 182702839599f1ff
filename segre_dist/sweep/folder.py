"""A sweep's folder: every point's settings, a run folder for each, and the folders that they share."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from segre_dist.config import Config
from segre_dist.errors import UserError
from segre_dist.recipe import checked, load_config
from segre_dist.store.migrate import is_implied_smoothing
from segre_dist.store.run_folder import RunFolder, SweepFolder
from segre_dist.sweep.grid import Point, Sweep, point_folder
from segre_dist.sweep.queue import queued_jobs
from segre_dist.sweep.sharing import shared_names


def write_sweep(sweep: Sweep) -> None:
    """Fixes each point's settings. Those of a job in SLURM's queue cannot change."""
    RunFolder(sweep.folder.path).check_own_page()
    stored = read_sweep(sweep.folder.path).points if sweep.folder.settings.path.exists() else []
    if changed := [index for index, point in enumerate(stored) if [point] != sweep.points[index : index + 1]]:
        for job, indices in queued_jobs(sweep.folder).items():
            if waiting := [stored[index] for index in changed if index in indices]:
                raise UserError(
                    f"Job {job} is in the queue for the point {waiting[0].label}, whose settings this would change. "
                    "Wait for it, cancel it with scancel, or choose another output_dir."
                )
    known = {point.label: point for point in stored}
    for point in sweep.points:
        if point != known.get(point.label):
            point.folder.outcome.path.unlink(missing_ok=True)
    points = [vars(point) | {"config": point.config.model_dump(exclude={"output_dir"})} for point in sweep.points]
    sweep.folder.settings.write(
        {"title": sweep.title, "marks": sweep.marks, "by_revision": sweep.by_revision, "points": points}
    )


def read_sweep(path: Path) -> Sweep:
    folder = SweepFolder(path.absolute())
    fields, points = folder.settings.read(), []
    for point in (stored := fields.pop("points")):
        settings, objective = point["config"], point["config"]["objective"]
        if "shared" not in point and is_implied_smoothing(objective["name"], objective["label_smoothing"]):
            del objective["label_smoothing"]
        place = point_folder(folder.path, point["variant"], point["values"])
        points.append(
            Point(**{"shared": {}} | point | {"config": checked(Config, settings).changed(output_dir=str(place))})
        )
    return Sweep(
        **fields, folder=folder, points=points if "shared" in stored[0] else _with_found_folders(folder, points)
    )


def _with_found_folders(folder: SweepFolder, points: list[Point]) -> list[Point]:
    """Format 1 did not record the shared folders. The points' links and the untrained runs' settings tell them."""
    found, names = {}, [shared_names(point.config) for point in points]
    for run in map(RunFolder, folder.shared.glob("untrained-*")):
        if run.config.exists():
            found[shared_names(load_config(str(run.config)))["untrained"]] = run.path.name
    for point, own in zip(points, names, strict=True):
        found |= {
            own[kind]: x.readlink().name for kind, x in _links(point.config).items() if kind in own and x.is_symlink()
        }
    return [
        replace(x, shared={kind: found.get(name, name) for kind, name in own.items()})
        for x, own in zip(points, names, strict=True)
    ]


def shared_folders(path: Path) -> dict[str, str]:
    """Those that the sweep in `path` has, by today's names for them. Another release may have chosen others."""
    points = read_sweep(path).points if SweepFolder(path).settings.path.exists() else []
    return {name: point.shared.get(kind, name) for point in points for kind, name in shared_names(point.config).items()}


def _links(config: Config) -> dict[str, Path]:
    return {"mle": RunFolder(config.folder).mle.path, "candidates": RunFolder(config.folder).candidates}


def link_shared(sweep: Sweep, point: Point, config: Config) -> None:
    """The run finds its MLE stage and its pool where any run has them. One that has trained keeps those that it had."""
    for kind, link in _links(config).items():
        if kind in shared_names(config) and not (link.exists() and RunFolder(config.folder).has_trained()):
            target, new = sweep.folder.shared / point.shared[kind], config.folder / f".{uuid.uuid4().hex}"
            for folder in (target, config.folder):
                folder.mkdir(parents=True, exist_ok=True)
            new.symlink_to(os.path.relpath(target, config.folder), target_is_directory=True)
            new.replace(link)
