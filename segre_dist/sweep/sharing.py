"""What points have in common: an MLE stage, a pool of candidates, an untrained model. Each is made once.

Each name is a hash of the settings that its content depends on. The content's own stamp still guards against a mistake
here, and against a file that has changed under the same name.
"""

from segre_dist.config import FROM_SCRATCH, Config
from segre_dist.files import digest
from segre_dist.objectives import objective_class

_READING = (
    "model.name",
    "model.pointer",
    "model.scratch.",
    "data.config",
    "data.skip_blank",
    "data.lowercase",
    "data.max_",
)
_TRAINING_DATA = ("data.train", "data.limit.train")
_LENGTHS = ("decode.min_length", "decode.max_length", "decode.length", "decode.no_repeat_ngram")
_SUBSET = ("seed", "validation.size")
_NOT_OF_MLE = ("output_dir", "engine", "candidates.", "data.test", "data.limit.test", "decode.revisions")
_MEMORY = ("model.revision_memory", "train.micro_batch_tokens", "train.activation_checkpointing", "train.save_every")


def _name(kind: str, config: Config, prefixes: tuple[str, ...], *more: str | None) -> str:
    # Without the defaults, so that a release which adds a setting finds the same folders.
    defaults = {key: field.default for key, field in Config.settings()}
    prefixes += ("seed", *_TRAINING_DATA) if config.model.name == FROM_SCRATCH else ()
    values = {key: x for key, x in config.flat().items() if key.startswith(prefixes) and x != defaults[key]}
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
    split = "test" if config.data.test else "validation"
    scoring = (
        f"data.{split}",
        f"data.limit.{split}",
        "decode.beams",
        "decode.mbr",
        *(() if config.data.test else _SUBSET),
    )
    lengths = _LENGTHS + (_TRAINING_DATA if config.decode.lengths_from_data else ())
    return _name("untrained", config, _READING + scoring + lengths, mle_name(config))
