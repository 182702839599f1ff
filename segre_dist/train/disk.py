"""How much disk a stage needs, and what to say when there is too little."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from safetensors import SafetensorError

from segre_dist.config import Config
from segre_dist.errors import UserError
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.spec import Lora, ModelSpec
from segre_dist.model.weights import count_parameters
from segre_dist.objectives import objective_class
from segre_dist.train.stage import Stage


def size_in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.1f} MB"


class Footprint(NamedTuple):
    """In bytes."""

    model: int
    checkpoint: int

    @classmethod
    def of(cls, config: Config, spec: ModelSpec) -> Self:
        objective = objective_class(config.objective)
        spec = replace(spec, revises=objective.revises)
        model = 4 * count_parameters(Seq2Seq, spec)
        spec = replace(spec, lora=Lora.of(config.model.lora))
        copies = 4 if objective.uses_candidates and config.candidates.momentum else 3
        return cls(
            model, 4 * (copies * count_parameters(Seq2Seq, spec) + objective.side_parameters(config.objective, spec))
        )


def check_disk(stage: Stage) -> None:
    """A new checkpoint is whole before the old one goes, so a run that saves twice needs room for two."""
    size, folder = Footprint.of(stage.config, stage.start.spec), stage.folder
    saves_twice = stage.steps > stage.config.train.save_every or folder.saved_checkpoints()
    checkpoints = 0 if not stage.steps else 2 if saves_twice else 1
    require_space(folder.path, checkpoints * size.checkpoint + size.model, [folder.checkpoints, folder.model])


def require_space(folder: Path, needed: int, replaced: Iterable[Path]) -> None:
    """What the `replaced` folders hold is part of `needed`, and is on the disk already."""
    needed -= sum(path.stat().st_size for old in replaced for path in old.rglob("*") if path.is_file())
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"Training needs {size_in_words(needed)} more in {folder} for its checkpoints and its model, and "
            f"{size_in_words(free)} is free. Make room, or choose an output_dir on another disk."
        )


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"Cannot write {folder}: {error}. What was saved before is whole. If the disk or your quota is full, make "
            "room, and the same command resumes."
        ) from None
