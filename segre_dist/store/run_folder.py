"""The name of every file in a run's or a sweep's folder, and the version of every record."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from segre_dist.config import Config
from segre_dist.errors import Damaged, UserError
from segre_dist.store import migrate
from segre_dist.store.records import Record, digest_of_files


@dataclass
class TrainState:
    """All that a resumed run needs beside its tensors. Data order and randomness follow from `step`."""

    weights_stamp: dict[str, Any]
    validation_stamp: dict[str, Any]
    lr: float
    warmup: int
    step: int = 0
    start: dict[str, Any] | None = None  # validation at step 0
    last_score: float | None = None
    stale_validations: int = 0  # in a row without a new best
    unlogged: dict[str, float] | None = None  # the values of `step`, if a signal cut its validation short
    loss_scale: float | None = None  # of float16
    online: list[list[dict[str, Any]]] = field(default_factory=list)  # the candidates of the next updates
    parts: int = 0  # a checkpoint's files of tensors
    overlap: dict[str, int] = field(default_factory=dict)
    model: str | None = None  # the hash of the kept model, once training has ended
    defaults: dict[str, Any] = field(default_factory=dict)  # of the release that began it, where today's differ


def flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        yield from flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]


def saved_settings(path: Path) -> dict[str, Any]:
    """By dotted key, as any release saved them. Empty for a recipe that a user wrote, which names only some."""
    with suppress(OSError, yaml.YAMLError, TypeError):
        if set(nested := yaml.safe_load(path.read_bytes())) | migrate.LATER_SECTIONS == set(Config.model_fields):
            return dict(flattened(nested))
    return {}


def set_aside(path: Path) -> Path:
    """Gives a file that is in the way a free name."""
    names = (path.with_name(f"{path.name}.{number}.old") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


class RunFolder:
    def __init__(self, path: Path, run: Path | None = None) -> None:
        """An MLE stage lies in the folder of its `run`, and is laid out alike."""
        self.path, self.config = path, (run or path) / "config.yaml"
        self.candidates, self.checkpoints, self.model = path / "candidates", path / "checkpoints", path / "model"
        self.metrics, self.tensorboard = path / "metrics.jsonl", path / "tensorboard"
        self.trace = self.tensorboard / "updates.pt.trace.json"
        self.predictions, self.page, self.report = path / "predictions.jsonl", path / "report.html", path / "report"
        self.documents = self.report / "documents.jsonl"
        self.manifest = self._record(self.candidates / "manifest.json", 2, migrate.manifest)
        self.training = self._record(path / "training.json", 2, migrate.state)  # it outlives the checkpoints
        self.unfinished = self._record(path / "predictions.unfinished.json", 2, migrate.scores)
        self.scores = self._record(path / "scores.json", 2, migrate.scores)
        self.selection = self.selection_in(self.model)
        self.report_files = Record(self.report / "files.json", 1)
        self.outcome = Record(path / "outcome.json", 2)  # these two are for a sweep's point
        self.submitted_recipe = path / "recipe.yaml"

    def _record(self, path: Path, version: int, upgrade: Callable[[Any, Any], dict[str, Any]]) -> Record:
        return Record(path, version, lambda fields: upgrade(fields, saved_settings(self.config)))

    @property
    def mle(self) -> "RunFolder":
        return RunFolder(self.path / "mle", self.path)

    @staticmethod
    def selection_in(model: Path) -> Record:
        """The kept `step` and its `validation`. It lies with the weights, so the two always agree."""
        return Record(model / "selection.json", 1)

    def random_model(self, key: str) -> Path:
        return self.path / f"initial-{key[:10]}"

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:09d}"

    def saved_checkpoints(self) -> list[Path]:
        """The newest first."""
        return sorted(self.checkpoints.glob("step-" + "[0-9]" * 9), reverse=True)

    def state_in(self, checkpoint: Path) -> Record:
        return self._record(checkpoint / "state.json", 3, migrate.state)

    def latest_state(self) -> dict[str, Any] | None:
        """The fields of the `TrainState` that came furthest."""
        stored = [self.training.read()]
        for checkpoint in self.saved_checkpoints():
            with suppress(Damaged):  # which resuming reports
                stored.append(self.state_in(checkpoint).read())
        return max(filter(None, stored), key=lambda fields: fields["step"], default=None)

    def has_trained(self) -> bool:
        return self.training.path.exists() or bool(self.saved_checkpoints())

    def has_own_predictions(self) -> bool:
        """Whether they are those that the scores are of. Earlier releases stored only the number of rows."""
        if not ((scores := self.scores.read()) and self.predictions.is_file()):
            return False
        if "checksum" in scores:
            return digest_of_files([self.predictions]) == scores["checksum"]
        return self.predictions.read_bytes().count(b"\n") == scores["documents"]

    def vocabulary(self) -> str | None:
        """The model's folder, if its tokenizer is there."""
        return str(self.model) if (self.model / "tokenizer.json").is_file() else None

    def outputs(self) -> list[Path]:
        """What a run may replace."""
        return [
            self.predictions,
            self.metrics,
            self.scores.path,
            self.model,
            self.checkpoints,
            self.report,
            self.mle.path,
        ]

    def check_own(self) -> None:
        """Refuses a folder in which a run would replace a file that no run wrote there."""
        for record in (self.manifest, self.training, self.scores, self.unfinished):
            record.read()
        for stage in (self, self.mle):
            # A stage that was stopped before its first checkpoint leaves a model too, but with a log beside it.
            if not (stage.has_trained() or (stage.selection.path.exists() and stage.metrics.exists())):
                refuse_existing(stage.model)
            row, is_whole, _ = _head(stage.metrics).partition(b"\n")
            if not (b'"documents_on_rank"' in row if is_whole else b'{"step": 1, "loss"'.startswith(row[:18])):
                refuse_existing(stage.metrics)
        self.check_own_page()
        own = self.own_report_files()
        refuse_existing(
            *(x for x in self.report.glob("*") if migrate.REPORT_FILE.fullmatch(x.name) and x.name not in own)
        )
        # In this order, since another task of an array may be saving the settings just now.
        found = [path for path in (self.config, self.predictions, self.metrics) if path.exists()]
        if not saved_settings(self.config):
            refuse_existing(*(path for path in found if path == self.config or not self.has_trained()))

    def own_report_files(self) -> set[str]:
        names = {path.name for path in self.report.glob("*")}
        if listed := self.report_files.read():
            return names.intersection(listed["files"])
        return set(filter(migrate.REPORT_FILE.fullmatch, names)) if self.page.exists() else set()

    def check_own_page(self) -> None:
        if b'name="generator" content="segre-dist' not in _head(self.page):
            refuse_existing(self.page)


def _head(path: Path) -> bytes:
    with suppress(FileNotFoundError, NotADirectoryError), path.open("rb") as stream:
        return stream.read(1 << 20)
    return b""


def refuse_existing(*paths: Path) -> None:
    for path in filter(Path.exists, paths):
        raise UserError(
            f"This would {'replace' if path.is_dir() else 'overwrite'} {path}, which segre-dist did not write there. "
            "Move it, or choose another output_dir."
        )


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.points, self.shared, self.logs = path, path / "points", path / "shared", path / "logs"
        self.settings = Record(path / "sweep.json", 2)
        self.jobs = Record(path / "jobs.json", 1)  # the points of each SLURM array
