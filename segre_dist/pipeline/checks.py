"""What stops a run before any weights load, beyond a bad value or a bad row."""

from pathlib import Path

from segre_dist import console
from segre_dist.config import Config
from segre_dist.data.brio_import import check_candidates, open_candidates
from segre_dist.data.corpus import Corpus
from segre_dist.data.pool import is_complete
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives import may_revise, objective_class, own_code
from segre_dist.parallel.world import World
from segre_dist.store.run_folder import RunFolder, saved_settings

_MOST_LOST = 0.25  # of the training documents' tokens, unless the user has chosen a truncation


def check_settings(config: Config) -> None:
    own_code(config.objective)
    name, objective = config.objective.name, objective_class(config.objective)
    if not may_revise(config) and config.decode.revisions:
        console.warn(
            f"objective.name={name} trains no reviser, so decode.revisions does not apply without decode.reviser=edit."
        )
    if config.decode.judge == "source+draft" and not objective.revises:
        raise UserError(f"decode.judge=source+draft needs a second encoder, and objective.name={name} trains none.")
    if config.model.drafts > 1 and objective.second_encoder_job(config.objective) == "edit":
        raise UserError("With objective.revision_pool=edits the second encoder reads one draft. Set model.drafts=1.")


def check_ranks(config: Config, world: World) -> None:
    """For a job that will train. Candidates and decoding can use any number."""
    if world.size > config.train.batch_size:
        raise UserError(
            f"train.batch_size={config.train.batch_size} leaves some of the {world.size} ranks without a document. "
            f"It counts over all ranks, so raise it to at least {world.size}, or use fewer ranks."
        )


def check_nothing_is_lost(config: Config) -> None:
    folder, data = RunFolder(config.folder), config.data
    for location in filter(None, (data.train, data.validation, data.test, config.candidates.file)):
        path = Path(location).expanduser()
        if path.exists() and any(path.resolve().is_relative_to(output.resolve()) for output in folder.outputs()):
            raise UserError(f"The run would overwrite its input {location}. Move that, or choose another output_dir.")
    folder.check_own()


def with_earlier_consent(config: Config) -> Config:
    """A run from before data.overlap existed has trained on what it was given."""
    saved = saved_settings(RunFolder(config.folder).config)
    was_kept = saved.get("data.overlap", "keep") == "keep" and saved.get("data.test", "") == config.data.test
    is_asked = config.data.overlap != "stop" or not _has_begun(config)
    return config.changed(data={"overlap": "keep"}) if was_kept and not is_asked else config


def with_earlier_defaults(config: Config) -> Config:
    """A run that an earlier release began goes on with that release's defaults."""
    defaults = (RunFolder(config.folder).latest_state() or {}).get("defaults", {})
    for key, value in defaults.items():
        section, name = key.split(".")
        if getattr(getattr(config, section), name) is None:
            config = config.changed(**{section: {name: value}})
    return config


def _has_begun(config: Config) -> bool:
    folder = RunFolder(config.folder)
    return folder.has_trained() or folder.mle.has_trained()


def check_training_data(config: Config, model: ModelFolder, train: Corpus) -> None:
    has_chosen = config.data.truncation or model.tokenizer.truncation != "head"
    if train.share_lost() > _MOST_LOST and not (has_chosen or _has_begun(config)):
        raise UserError(
            f"The limit of {model.tokenizer.max_source_length:,} tokens cuts {train.share_lost():.0%} of the training "
            "documents' text. Choose what to keep: data.truncation=head or data.truncation=head_tail. Or read all of "
            "it with data.truncation=chunks."
        )
    if config.candidates.file and not is_complete(RunFolder(config.folder)):
        check_candidates(train, open_candidates(config.candidates.file), config.candidates.count)
