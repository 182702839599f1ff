"""The models and data sets that a run needs: fetched on a login node, and looked for on an offline one."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from huggingface_hub import is_offline_mode

from segre_dist import console
from segre_dist.config import FROM_SCRATCH, Config, Split
from segre_dist.data.splits import open_split
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.model.tensor_files import require_cached
from segre_dist.objectives import objective_class
from segre_dist.readers.sources import is_hub_name


def _splits(config: Config) -> list[Split]:
    return [split for split in get_args(Split) if getattr(config.data, split)]


def fetch(configs: Sequence[Config]) -> None:
    """Opens everything as a job would, so the caches hold exactly what it will ask for."""
    for name in {config.model.name for config in configs} - {FROM_SCRATCH}:
        ModelFolder.open(name).load_weights()
        console.say(f"At hand: {name}")
    objectives = {config.objective for config in configs}
    notes = {(note, repr(note.depends_on(x))): x for x in objectives for note in objective_class(x).notes(x).values()}
    for (note, _), objective in notes.items():
        note.fetch(objective, download=True)
        console.say(f"At hand: what {note.name} needs")
    for split in dict.fromkeys((config.data, split) for config in configs for split in _splits(config)):
        console.say(f"At hand: {open_split(*split).name}")


def require_downloads(config: Config) -> None:
    """Finds what a later stage would lack, before any stage has spent time."""
    missing = []
    for split in _splits(config) if is_offline_mode() else ():
        if is_hub_name(location := getattr(config.data, split)) and not Path(location).exists():
            try:
                open_split(config.data, split)
            except UserError:
                missing.append(location)
    require_cached({config.model.name} - {FROM_SCRATCH}, missing)
    for note in objective_class(config.objective).notes(config.objective).values():
        note.fetch(config.objective, download=False)
