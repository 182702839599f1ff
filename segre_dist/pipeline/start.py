"""The model that a run starts from: a checkpoint, or one made for the user's data."""

import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import torch

from segre_dist import console
from segre_dist.config import FROM_SCRATCH, Config
from segre_dist.data.splits import columns_of, open_split
from segre_dist.decode.search import Search
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.model.scratch import save_random_model
from segre_dist.store.records import digest
from segre_dist.store.run_folder import RunFolder


def starting_model(config: Config) -> ModelFolder:
    data, name = config.data, config.model.name
    model = ModelFolder.open(_random_model(config) if name == FROM_SCRATCH else name)
    if model.tokenizer.lowercase and not data.lowercase:
        raise UserError(f"{model.name} was trained on lower-cased text. Set data.lowercase=true.")
    for key in ("revision_memory", "drafts"):
        if model.spec.revises and (stored := getattr(model.spec, key)) != getattr(config.model, key):
            raise UserError(f"{model.name} was trained to revise in another way. Set model.{key}={stored}.")
    if model.spec.pointer and not config.model.pointer:
        raise UserError(f"{model.name} was trained with a pointer. Set model.pointer=true.")
    model = model.reading(data.truncation, data.max_source_length, config.model.prefix)
    model = model.in_languages(config.model.source_language, config.model.target_language)
    Search.of(model, config.decode)  # refuses bad settings before a long tokenising
    if config.train.precision == "float16":
        model.check_dtype(torch.float16)
    return model.with_spec(pointer=config.model.pointer).with_tokenizer(lowercase=data.lowercase)


def _random_model(config: Config) -> Path:
    """It stays in the run's folder, because another version of torch might draw other weights."""
    data, settings = config.data, config.model.scratch
    source, columns = open_split(data, "train"), columns_of(data)
    chosen = data.columns.model_dump(exclude_none=True).items()
    key = digest(source.fingerprint(), data.limit.train, data.lowercase, settings.model_dump(), config.seed, *chosen)
    folder = RunFolder(config.folder).random_model(key)
    if not folder.exists():
        console.say(f"Training a tokenizer on {source.name}")
        rows = islice(source.rows(), data.limit.train)
        texts = (text for row in rows for text in (columns.document(row), columns.summary(row)))
        config.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".initial-", dir=config.folder) as partial:
            made = Path(partial, "model")
            save_random_model(made, settings, map(str.lower, texts) if data.lowercase else texts, config.seed)
            with suppress(OSError):  # another task of an array was quicker
                made.rename(folder)
    return folder
