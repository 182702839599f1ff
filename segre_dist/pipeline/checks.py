"""What stops a run before any weights load, beyond a bad value or a bad row."""

from collections import deque
from pathlib import Path

from segre_dist import console
from segre_dist.config import Config
from segre_dist.data.brio_import import candidates_for, open_candidates
from segre_dist.data.corpus import Corpus
from segre_dist.data.overlap import without_overlap
from segre_dist.data.pool import is_complete
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives import objective_class
from segre_dist.objectives.base import look_up
from segre_dist.objectives.rewards import LEXICAL_REWARDS
from segre_dist.parallel.world import World
from segre_dist.recipe import is_written_recipe
from segre_dist.train.stage import has_trained

_MOST_LOST = 0.25  # of the training documents' tokens, unless the user has chosen a truncation
_OUTPUTS = ("predictions.jsonl", "metrics.jsonl", "scores.json", "model", "checkpoints", "report", "mle")


def check_settings(config: Config) -> None:
    objective = config.objective
    look_up("objective.lexical_reward", objective.lexical_reward, LEXICAL_REWARDS)
    if not objective_class(objective).revises and config.decode.revisions:
        console.warn(f"objective.name={objective.name} trains no reviser, so decode.revisions does not apply.")


def check_ranks(config: Config, world: World) -> None:
    """For a job that will train. Candidates and decoding can use any number."""
    if world.size > config.train.batch_size:
        raise UserError(
            f"train.batch_size={config.train.batch_size} leaves some of the {world.size} ranks without a document. "
            f"It counts over all ranks, so raise it to at least {world.size}, or use fewer ranks."
        )


def check_inputs_are_safe(config: Config) -> None:
    folder, data = config.folder, config.data
    if (recipe := folder / "config.yaml").exists() and not is_written_recipe(recipe):
        raise UserError(f"The run would overwrite {recipe}. Rename that file, or choose another output_dir.")
    for location in filter(None, (data.train, data.validation, data.test, config.candidates.file)):
        path = Path(location).expanduser()
        if path.exists() and any(path.resolve().is_relative_to((folder / name).resolve()) for name in _OUTPUTS):
            raise UserError(f"The run would overwrite its input {location}. Move that, or choose another output_dir.")


def _has_begun(config: Config) -> bool:
    """Then it is too late to ask which training data it should have."""
    return any(map(has_trained, [config.folder, config.folder / "mle"]))


def training_data(
    config: Config, model: ModelFolder, train: Corpus, validation: Corpus | None, test: Corpus | None
) -> Corpus:
    """What is left to train on, once the user has made the choices that it calls for."""
    overlap = "keep" if config.data.overlap == "stop" and _has_begun(config) else config.data.overlap
    train = without_overlap(train, validation, test, overlap)
    has_chosen = config.data.truncation or model.extras.truncation != "head"
    if train.share_lost() > _MOST_LOST and not (has_chosen or _has_begun(config)):
        raise UserError(
            f"The limit of {model.extras.max_source_length:,} tokens cuts {train.share_lost():.0%} of the training "
            "documents' text. Choose what to keep: data.truncation=head, or data.truncation=head_tail."
        )
    if config.candidates.file and not is_complete(config.folder / "candidates"):
        deque(candidates_for(train, open_candidates(config.candidates.file)), maxlen=0)
    return train
