"""What points have in common: an MLE stage, a pool of candidates, an untrained model. Each is made once.

Each name is a hash of the settings that its content depends on. The content's own stamp still guards against a mistake
here, and against a file that has changed under the same name.
"""

from segre_dist.config import FROM_SCRATCH, Config, Holdout
from segre_dist.objectives import objective_class
from segre_dist.store.records import digest

_READING = (
    "model.name",
    "model.pointer",
    "model.scratch.",
    "data.config",
    "data.columns.",
    "data.holdout.",
    "data.truncation",
    "data.skip_blank",
    "data.lowercase",
    "data.max_",
)
_TRAINING_DATA = ("data.train", "data.limit.train")
_DROPPING = ("data.overlap", "data.validation", "data.test", "data.limit.")  # then part of the training data
_LENGTHS = ("decode.min_length", "decode.max_length", "decode.length", "decode.no_repeat_ngram")
_SUBSET = ("seed", "validation.size")
_NOT_OF_MLE = ("output_dir", "engine", "candidates.", "data.test", "data.limit.test", "decode.revisions")
_MEMORY = (
    "model.revision_memory",
    "model.drafts",
    "train.micro_batch_tokens",
    "train.activation_checkpointing",
    "train.save_every",
    "decode.batch_size",
)


def without_consents(config: Config) -> Config:
    """`truncation=head` and `overlap=keep` only allow what would be done anyway, so they change no hash."""
    data = config.data
    truncation, overlap = data.truncation if data.truncation != "head" else None, data.overlap
    return config.changed(data={"truncation": truncation, "overlap": "stop" if overlap == "keep" else overlap})


def _name(kind: str, config: Config, prefixes: tuple[str, ...], *more: str | None) -> str:
    # Without the defaults, so that a release which adds a setting finds the same folders.
    defaults = {key: field.default for key, field in Config.settings()}
    prefixes += ("seed", *_TRAINING_DATA) if config.model.name == FROM_SCRATCH else ()
    prefixes += _DROPPING if config.data.overlap == "drop" else ()
    prefixes += _TRAINING_DATA if config.data.holdout != Holdout() else ()
    values = {
        key: x for key, x in without_consents(config).flat().items() if key.startswith(prefixes) and x != defaults[key]
    }
    return f"{kind}-{digest(values, more)[:10]}"


def mle_name(config: Config) -> str | None:
    if (mle := config.for_mle()) is None:
        return None
    return _name("mle", mle, tuple(key for key in mle.flat() if not key.startswith(_NOT_OF_MLE + _MEMORY)))


def pool_name(config: Config) -> str | None:
    if not objective_class(config.objective).uses_candidates or config.candidates.refresh_every:
        return None
    return _name("candidates", config, _READING + _TRAINING_DATA + _LENGTHS + ("candidates.",), mle_name(config))


def untrained_name(config: Config) -> str:
    """Of the run that scores the model which the point's main stage starts from."""
    split = "test" if config.data.has("test") else "validation"
    scoring = (
        f"data.{split}",
        f"data.limit.{split}",
        "decode.beams",
        "decode.mbr",
        *(() if config.data.has("test") else _SUBSET),
    )
    lengths = _LENGTHS + (_TRAINING_DATA if config.decode.lengths_from_data else ())
    return _name("untrained", config, _READING + scoring + lengths, mle_name(config))
