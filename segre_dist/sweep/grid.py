"""A sweep and its points."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from segre_dist.config import Config
from segre_dist.store.run_folder import RunFolder, SweepFolder


@dataclass(frozen=True)
class Point:
    variant: str  # its name under `points`, or empty
    values: dict[str, str]  # of the grid's keys
    config: Config
    shared: dict[str, str]  # by kind, the folders that it has in common with other points

    @property
    def label(self) -> str:
        return label_of(self.variant, self.values)

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.config.folder)


@dataclass(frozen=True)
class Sweep:
    title: str
    folder: SweepFolder
    points: list[Point]
    marks: dict[str, float]  # places on the plot's x axis
    by_revision: bool  # whether the results have a row for each revision


def label_of(variant: str, values: dict[str, str]) -> str:
    return " ".join(filter(None, [variant, *(f"{key}={value}" for key, value in values.items())]))


def point_folder(sweep_folder: Path, variant: str, values: dict[str, str]) -> Path:
    name = quote(label_of(variant, values).replace(" ", "_"), safe="=+")
    return SweepFolder(sweep_folder).points / (name if name.strip(".") else name.replace(".", "%2E"))
