"""Everything that a run needs, read and checked before any weights load."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from segre_dist import console
from segre_dist.config import Config, DecodeOptions, Split
from segre_dist.data.corpus import Corpus
from segre_dist.data.token_cache import load_corpus
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.parallel.select import MakeEngine, choose_engine, with_engines_precision
from segre_dist.parallel.world import World
from segre_dist.pipeline import checks
from segre_dist.pipeline.downloads import require_downloads
from segre_dist.pipeline.start import starting_model
from segre_dist.recipe import write_recipe
from segre_dist.train.stage import Stage


@dataclass(frozen=True)
class Job:
    config: Config
    world: World
    make_engine: MakeEngine
    starting_model: ModelFolder
    train: Corpus
    validation: Corpus | None
    test: Corpus | None
    decode: DecodeOptions

    @classmethod
    def prepare(cls, config: Config, world: World) -> Self:
        config = with_engines_precision(config, world)
        make_engine = choose_engine(config, world)
        checks.check_settings(config)
        checks.check_inputs_are_safe(config)
        require_downloads(config)
        data = config.data
        with world.main_first():
            model = starting_model(config)
            summary_limit = min(data.max_summary_length, model.config.max_position_embeddings)

            def load(split: Split) -> Corpus:
                return load_corpus(data, split, model.tokenizer, model.extras.max_source_length, summary_limit)

            train = load("train")
            validation = load("validation") if data.has("validation") else None
            test = load("test") if data.has("test") else None
        train = checks.training_data(config, model, train, validation, test)
        decode = _decode_options(config, train, model.config.max_position_embeddings)
        console.say(f"Validation and test decode with {Search.of(model, decode)}")
        return cls(config, world, make_engine, model, train, validation, test, decode)

    @property
    def folder(self) -> Path:
        return self.config.folder

    def mle_stage(self) -> Stage | None:
        if (config := self.config.for_mle()) is None:
            return None
        return Stage(
            "mle stage", self.folder / "mle", config, self.starting_model, self.train, self.validation, self.decode
        )

    def main_stage(self) -> Stage:
        """Call it after the MLE stage, whose best model it starts from."""
        mle = self.mle_stage()
        start = ModelFolder.open(mle.model_folder) if mle else self.starting_model
        return Stage("training", self.folder, self.config, start, self.train, self.validation, self.decode)

    def save_config(self) -> None:
        if self.world.is_main:
            write_recipe(self.folder / "config.yaml", self.config)


def _decode_options(config: Config, train: Corpus, positions: int) -> DecodeOptions:
    decode = config.decode
    if not decode.lengths_from_data:
        return decode
    # A stored reference has its first and its end token. A minimum counts the start token in place of the end token,
    # and a maximum counts all three.
    short, long = np.percentile(train.lengths("reference"), [5, 99])
    max_length = decode.max_length or min(max(int(np.ceil(long)) + 1, decode.min_length or 0), positions)
    min_length = min(int(short), max_length) if decode.min_length is None else decode.min_length
    console.say(f"From the training references: decode.min_length={min_length} decode.max_length={max_length}")
    return decode.model_copy(update={"min_length": min_length, "max_length": max_length})
