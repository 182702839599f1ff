"""A sweep's folder: sweep.json, a run folder for each point under points/, and what they share under shared/."""

import os
import uuid
from pathlib import Path
from typing import Literal, NamedTuple

from segre_dist.config import Config
from segre_dist.recipe import checked
from segre_dist.store.records import digest, read_record, write_record
from segre_dist.sweep.grid import Point, Sweep, point_folder
from segre_dist.sweep.sharing import mle_name, pool_name, untrained_name, without_consents

VERSION = 1  # of sweep.json and outcome.json
SWEEP_FILE, _OUTCOME_FILE = "sweep.json", "outcome.json"


def write_sweep(sweep: Sweep) -> None:
    """Fixes each point's settings, so that an edit of the YAML files cannot change a job that is waiting."""
    points = [
        {"variant": point.variant, "values": point.values, "config": point.config.model_dump(exclude={"output_dir"})}
        for point in sweep.points
    ]
    fields = {"title": sweep.title, "marks": sweep.marks, "by_revision": sweep.by_revision, "points": points}
    write_record(sweep.folder / SWEEP_FILE, VERSION, fields)


def read_sweep(folder: Path) -> Sweep:
    folder = folder.absolute()
    fields, points = read_record(folder / SWEEP_FILE, VERSION), []
    for point in fields.pop("points"):
        config = checked(Config, point.pop("config"))
        points.append(Point(**point, config=config.changed(output_dir=str(point_folder(folder, **point)))))
    return Sweep(**fields, folder=folder, points=points)


def link_shared(sweep: Sweep, config: Config) -> None:
    """The run finds its MLE stage and its pool where any run has them."""
    for name, shared in {"mle": mle_name(config), "candidates": pool_name(config)}.items():
        if shared:
            target, link = sweep.folder / "shared" / shared, config.folder / f".{uuid.uuid4().hex}"
            for folder in (target, config.folder):
                folder.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(target, config.folder), target_is_directory=True)
            link.replace(config.folder / name)


def untrained_folder(sweep: Sweep, point: Point) -> Path:
    return sweep.folder / "shared" / untrained_name(point.config)


def has_scores(config: Config) -> bool:
    """Of the test set if the run has one, and else of validation."""
    return (config.folder / ("scores.json" if config.data.has("test") else "training.json")).exists()


class Outcome(NamedTuple):
    status: Literal["finished", "failed", "unfinished"]
    reason: str = ""


def _settings_hash(config: Config) -> str:
    return digest(without_consents(config).model_dump(exclude={"output_dir"}, exclude_defaults=True))


def read_outcome(point: Point) -> Outcome:
    path = point.folder / _OUTCOME_FILE
    stored = read_record(path, VERSION) if path.exists() else {}
    return Outcome(**stored) if stored.pop("settings", None) == _settings_hash(point.config) else Outcome("unfinished")


def write_outcome(point: Point, outcome: Outcome) -> None:
    write_record(point.folder / _OUTCOME_FILE, VERSION, {**outcome._asdict(), "settings": _settings_hash(point.config)})


def missing_points(sweep: Sweep) -> list[int]:
    return [index for index, point in enumerate(sweep.points) if read_outcome(point).status != "finished"]
