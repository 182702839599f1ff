"""The model that a run starts from: a checkpoint, or one made for the user's data."""

import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from segre_dist import console
from segre_dist.config import FROM_SCRATCH, Config
from segre_dist.data.sources import DOCUMENT, SUMMARY, open_source
from segre_dist.decode.settings import Search
from segre_dist.errors import UserError
from segre_dist.files import digest
from segre_dist.model.architecture import has_pointer
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.scratch import save_random_model


def first_model(config: Config) -> Pretrained:
    data, name = config.data, config.model.name
    model = Pretrained.open(_random_model(config) if name == FROM_SCRATCH else name)
    if model.extras.lowercase and not data.lowercase:
        raise UserError(f"{model.name} was trained on lower-cased text. Set data.lowercase=true.")
    if model.extras.revises and (memory := model.extras.revision_memory) != config.model.revision_memory:
        raise UserError(f"{model.name} was trained with another memory. Set model.revision_memory={memory}.")
    if has_pointer(model.config) and not config.model.pointer:
        raise UserError(f"{model.name} was trained with a pointer. Set model.pointer=true.")
    source_limit = data.max_source_length or model.extras.max_source_length
    model.check_length("data.max_source_length", source_limit)
    Search.of(model, config.decode)  # refuses bad settings before a long tokenising
    return model.with_pointer(config.model.pointer).with_extras(
        lowercase=data.lowercase, max_source_length=source_limit
    )


def _random_model(config: Config) -> Path:
    """It stays in the run's folder, because another version of torch might draw other weights."""
    data, settings = config.data, config.model.scratch
    source = open_source(data.train, "train", data.config)
    key = digest(source.fingerprint, data.limit.train, data.lowercase, settings.model_dump(), config.seed)
    folder = config.folder / f"initial-{key[:10]}"
    if not folder.exists():
        console.say(f"Training a tokenizer on {source.name}")
        texts = (row.text(field) for row in islice(source.rows(), data.limit.train) for field in (DOCUMENT, SUMMARY))
        config.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".initial-", dir=config.folder) as partial:
            made = Path(partial, "model")
            save_random_model(made, settings, map(str.lower, texts) if data.lowercase else texts, config.seed)
            with suppress(OSError):  # another task of an array was quicker
                made.rename(folder)
    return folder
