"""Everything that a run needs, read and checked before any weights load."""

from dataclasses import astuple, dataclass, replace
from typing import Self, get_args

import numpy as np

from segre_dist import console
from segre_dist.config import Config, DecodeOptions, Split
from segre_dist.data.corpus import Corpus
from segre_dist.data.overlap import Splits
from segre_dist.data.token_cache import load_corpus
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.pipeline import checks
from segre_dist.pipeline.start import starting_model
from segre_dist.recipe import load_config, write_recipe
from segre_dist.store.run_folder import RunFolder, saved_settings
from segre_dist.train.resume import is_finished, stored_state
from segre_dist.train.stage import Stage


@dataclass(frozen=True)
class Job:
    config: Config
    folder: RunFolder
    start: ModelFolder
    data: Splits
    search: Search

    @classmethod
    def prepare(cls, config: Config) -> Self:
        config, start = checks.with_earlier_defaults(checks.with_earlier_consent(config)), starting_model(config)
        data, limit = config.data, min(config.data.max_summary_length, start.positions)
        train = load_corpus(data, "train", start.tokenizer, limit)
        held_out = [load_corpus(data, x, start.tokenizer, limit) if data.has(x) else None for x in get_args(Split)[1:]]
        splits = Splits(train, *held_out).without_overlap(data.overlap)
        checks.check_training_data(config, start, splits.train)
        search = Search.of(start, options := _decode_options(config, splits.train, start.positions))
        if config.decode.lengths_from_data:
            console.say(
                f"From the training references: decode.min_length={options.min_length} "
                f"decode.max_length={options.max_length}"
            )
        console.say(f"Validation and test decode with {search}")
        return cls(config, RunFolder(config.folder), start, splits, search)

    def mle_stage(self) -> Stage | None:
        config = self.config.for_mle()
        return (
            Stage("mle stage", self.folder.mle, config, self.start, self.data._replace(test=None), self.search)
            if config
            else None
        )

    def main_stage(self) -> Stage:
        """Call it after the MLE stage, whose best model it starts from."""
        if self.config.for_mle() is None:
            return Stage("training", self.folder, self.config, self.start, self.data, self.search)
        # It decodes as that model would if it were saved today, whatever settings it was saved with.
        start = ModelFolder.open(self.folder.mle.model)
        start = replace(start, generation=self.search.generation_config() | self.search.own_options())
        options = _decode_options(self.config, self.data.train, start.positions)
        return Stage("training", self.folder, self.config, start, self.data, Search.of(start, options))

    def save_config(self, stage: Stage) -> None:
        """Called by a stage that has work to do. Training that has been done keeps the settings that it had."""
        config, state = self.config, stored_state(stage) if stage.folder is self.folder else None
        if state and is_finished(stage) and saved_settings(self.folder.config):
            with console.muted():
                saved = load_config(str(self.folder.config))
            config = config.changed(mle=saved.mle, train=saved.train, engine=saved.engine)
        elif state and state.step and (state.lr, state.warmup) != astuple(stage.schedule):
            config = config.changed(train={"lr": state.lr, "warmup": state.warmup})
        write_recipe(self.folder.config, config)


def _decode_options(config: Config, train: Corpus, positions: int) -> DecodeOptions:
    decode = config.decode
    if not decode.lengths_from_data:
        return decode
    # A stored reference has its first and its end token. A minimum counts the start token in place of the end token,
    # and a maximum counts all three.
    short, long = np.percentile(train.lengths("reference"), [5, 99])
    max_length = decode.max_length or min(max(int(np.ceil(long)) + 1, decode.min_length or 0), positions)
    min_length = min(int(short), max_length) if decode.min_length is None else decode.min_length
    return decode.model_copy(update={"min_length": min_length, "max_length": max_length})
