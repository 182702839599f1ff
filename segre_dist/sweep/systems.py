"""The systems that runs, sweeps and files of predictions hold. Runs that differ only in their seed are one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from segre_dist.errors import UserError
from segre_dist.store.records import digest
from segre_dist.store.run_folder import RunFolder, SweepFolder, saved_settings
from segre_dist.sweep.folder import read_sweep
from segre_dist.sweep.grid import label_of
from segre_dist.sweep.results import read_outcome


class Member(NamedTuple):
    name: str
    predictions: Path
    run: RunFolder | None = None


def systems_in(paths: Sequence[Path]) -> dict[str, list[Member]]:
    """By the name of each one's first member."""
    systems: dict[object, list[Member]] = {}
    members, repeats = [one for path in paths for one in _members(path, len(paths) > 1)], Counter[str]()
    for one in {one.predictions.resolve(): one for one in members}.values():
        settings = saved_settings(one.run.config) if one.run else {"file": one.name}
        seed, _ = settings.pop("seed", None), settings.pop("output_dir", None)
        repeats[run := digest(settings, seed)] += 1  # a second run with the same seed is another system
        systems.setdefault((digest(settings), repeats[run]), []).append(one)
    return {own[0].name: own for own in systems.values()}


def _members(path: Path, is_one_of_several: bool) -> Iterator[Member]:
    if path.is_file():
        yield Member(str(path), path)
    elif SweepFolder(path).settings.path.is_file():
        for point in read_sweep(path).points:
            if (outcome := read_outcome(point)).status != "finished":
                raise UserError(f"In {path}, the point {point.label} is {outcome.status}. Run the sweep again first.")
            label = label_of(point.variant, {key: x for key, x in point.values.items() if key != "seed"})
            yield _run(f"{path} {label}".strip() if is_one_of_several or not label else label, point.folder)
    else:
        yield _run(str(path), RunFolder(path))


def _run(name: str, folder: RunFolder) -> Member:
    if not folder.has_own_predictions():
        raise UserError(
            f"{folder.path} holds no test predictions of its own. segre run makes them if data.test is set."
        )
    return Member(name, folder.predictions, folder)
