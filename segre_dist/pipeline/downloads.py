"""The models and data sets that a run needs: fetched on a login node, and looked for on an offline one."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import get_args

from huggingface_hub import is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from segre_dist import console
from segre_dist.config import FROM_SCRATCH, Config, DataConfig, Split
from segre_dist.data.splits import open_split
from segre_dist.errors import UserError
from segre_dist.metrics.bertscore import BertScore
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives import objective_class
from segre_dist.objectives.base import Note
from segre_dist.objectives.notes import BertScoreF1
from segre_dist.objectives.synonyms import Synonyms, fetch_wordnet, open_wordnet
from segre_dist.readers.sources import is_hub_name

_WEIGHT_FILES = [
    f"{name}{index}" for name in ("model.safetensors", "pytorch_model.bin") for index in ("", ".index.json")
]


def _splits(config: Config) -> list[tuple[DataConfig, Split]]:
    return [(config.data, split) for split in get_args(Split) if getattr(config.data, split)]


def _notes(config: Config) -> Collection[type[Note]]:
    return objective_class(config.objective).notes(config.objective).values()


def _models(config: Config) -> list[str]:
    first = [] if config.model.name == FROM_SCRATCH else [config.model.name]
    return first + ([config.objective.bertscore_model] if BertScoreF1 in _notes(config) else [])


def fetch(configs: Iterable[Config]) -> None:
    """Opens everything as a job would, so the caches hold exactly what it will ask for."""
    configs = list(configs)
    for name in {config.model.name for config in configs} - {FROM_SCRATCH}:
        ModelFolder.open(name).load_weights()
        console.say(f"At hand: {name}")
    scorers = (config.objective for config in configs if BertScoreF1 in _notes(config))
    for name, layer in {(objective.bertscore_model, objective.bertscore_layer) for objective in scorers}:
        BertScore(name, layer, "cpu").score([("a", "a")])
        console.say(f"At hand: {name}")
    for folder in {config.objective.wordnet for config in configs if Synonyms in _notes(config)}:
        fetch_wordnet(folder)
        console.say("At hand: WordNet")
    for split in dict.fromkeys(split for config in configs for split in _splits(config)):
        console.say(f"At hand: {open_split(*split).name}")


def _has_model(name: str) -> bool:
    try:
        return Path(name).expanduser().is_dir() or any(
            isinstance(try_to_load_from_cache(name, file), str) for file in _WEIGHT_FILES
        )
    except HFValidationError:  # a mistyped path, which opening the model reports
        return True


def require_downloads(config: Config) -> None:
    """Finds what a later stage would lack, before any stage has spent time."""
    if is_offline_mode():
        _require_cached(config)
    if Synonyms in _notes(config):
        open_wordnet(config.objective.wordnet)
    if BertScoreF1 in _notes(config):
        BertScore(config.objective.bertscore_model, config.objective.bertscore_layer)


def _require_cached(config: Config) -> None:
    missing = [name for name in _models(config) if not _has_model(name)]
    for data, split in _splits(config):
        if is_hub_name(location := getattr(data, split)) and not Path(location).exists():
            try:
                open_split(data, split)
            except UserError:
                missing.append(location)
    if missing:
        raise UserError(
            f"This job is offline (HF_HUB_OFFLINE), and these are not at hand: {', '.join(dict.fromkeys(missing))}. "
            "On a login node, run `segre fetch` with the same recipe and settings."
        )
