"""The training loop."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

import numpy as np

from segre_dist import console
from segre_dist.data.packing import Request
from segre_dist.data.pool import Pool
from segre_dist.decode.frozen import FrozenModel
from segre_dist.files import write_record
from segre_dist.model.precision import resolve_dtype
from segre_dist.model.segre import SeGRe
from segre_dist.model.weights import build
from segre_dist.objectives.base import Example
from segre_dist.parallel.select import engine_class
from segre_dist.parallel.world import World
from segre_dist.summarizer import Summarizer
from segre_dist.train import checkpoint
from segre_dist.train.logs import Logs
from segre_dist.train.memory import peak_memory_gb, release_freed_memory
from segre_dist.train.selection import keep_model, selected
from segre_dist.train.stage import RECORD_VERSION, Stage
from segre_dist.train.update import Updater
from segre_dist.train.validation import summarize_corpus, validation_report

_MAX_VALIDATION_INTERVAL = 1000


class Trainer:
    def __init__(self, stage: Stage, pool: Pool | None, world: World) -> None:
        """Builds the model and brings it to the stage's last checkpoint, if there is one."""
        config, pretrained = stage.config, stage.pretrained
        self.stage, self.pool, self.world = stage, pool, world
        stored = stage.stored_state()
        self.state = stored if stored and stored.step else stage.new_state()

        shape = pretrained.training_config(config.model.dropout)
        model = build(SeGRe, shape, pretrained.extras.revises, pretrained.load_weights().pop, world.device)
        model.checkpoint_activations(config.train.activation_checkpointing)
        parameters = sum(parameter.numel() for parameter in model.parameters())
        dtype = resolve_dtype(config.train.precision, world.device)
        console.say(f"{stage.name}: {parameters:,} parameters, {dtype} on {world.size} x {world.device.type}")
        self.engine = engine_class(config.engine, world)(model, config.train, dtype, world)
        self.objective = stage.objective(config.objective, pretrained, self.engine.read, world.device)
        self.updater = Updater(self.engine, self.objective, pretrained, config.train.micro_batch_tokens, config.seed)

        by_length = np.argsort(stage.train.lengths("source") + stage.train.lengths("reference"))
        longest = by_length[-config.train.batch_size :].tolist()
        self.updater.rehearse(self._requests([(index, np.random.default_rng(0)) for index in longest]))
        release_freed_memory(world.device)
        self.best: dict[str, Any] | None = None
        if latest := checkpoint.latest(stage.checkpoints):
            checkpoint.load(latest, self.engine, self.objective.side_models)
            console.say(f"{stage.name}: resuming after step {self.state.step}")
            if stage.validation:
                with world.main_first():
                    self.best = selected(stage)

    def run(self) -> None:
        stage, state, config = self.stage, self.state, self.stage.config
        interval = config.validation.every or min(stage.sampler.steps_per_epoch, _MAX_VALIDATION_INTERVAL)
        console.say(
            f"{stage.name}: {stage.steps:,} updates of up to {config.train.batch_size} documents; {state.schedule}"
        )
        with closing(Logs(stage.folder, state.step, self.world)) as logs:
            if state.step == 0 and stage.validation:
                state.start = self._validate()
                logs.write(0, {}, state.start)
            with console.progress(stage.name, stage.steps, state.step) as advance:
                while not stage.is_over(state):
                    state.step += 1
                    values = self._update()
                    advance(note=f"loss {values['loss']:.4f}")
                    due = stage.validation and (state.step % interval == 0 or state.step == stage.steps)
                    logs.write(state.step, values, self._validate() if due else None)
                    if state.step % config.train.save_every == 0 or stage.is_over(state):
                        logs.sync()
                        checkpoint.save(stage.checkpoints, asdict(state), self.engine, self.objective.side_models)
        if not stage.validation:
            keep_model(stage, self.engine, state.step, None)
        if self.world.is_main:
            write_record(stage.record, RECORD_VERSION, asdict(state))
        self.world.barrier()

    def _requests(self, documents: Sequence[tuple[int, np.random.Generator]]) -> list[Request]:
        corpus, pool = self.stage.train, self.pool
        return [
            self.objective.request(
                Example(corpus.source(index).tokens, corpus.reference(index), pool.candidates(index) if pool else ()),
                rng,
            )
            for index, rng in documents
        ]

    def _update(self) -> dict[str, float]:
        step, started = self.state.step, time.perf_counter()
        documents = self.stage.sampler.batch(step)
        ids = [self.stage.train.id(index) for index, _ in documents]
        values = self.updater.update(step, ids, self._requests(documents), self.state.schedule.rate(step))
        release_freed_memory(self.world.device)
        speed = len(documents) / (time.perf_counter() - started)
        return values | {"documents_per_second": speed, "peak_memory_gb": peak_memory_gb(self.world.device)}

    def _validate(self) -> dict[str, Any]:
        stage, state = self.stage, self.state
        report = self._decode_validation()
        release_freed_memory(self.world.device)
        # A resumed run meets again the steps that it had not saved, and the best may be among them.
        if self.best is None or report["score"] > self.best["validation"]["score"]:
            self.best = {"step": state.step, "validation": report}
            keep_model(stage, self.engine, **self.best)
        state.stale_validations = 0 if self.best["step"] >= state.step else state.stale_validations + 1
        state.last_score = report["score"]
        console.say(
            f"{stage.name}: step {state.step}, validation ROUGE {report['rouge1']:.2f} / {report['rouge2']:.2f} / "
            f"{report['rougeLsum']:.2f}, {report['words']:.0f} words, {report['share_at_max_length']:.0%} at the "
            f"length limit; the best is step {self.best['step']}"
        )
        return report

    def _decode_validation(self) -> dict[str, Any]:
        """The decoding copy of the model lives only for this call."""
        stage, corpus = self.stage, self.stage.validation
        if corpus is None:
            raise RuntimeError("This stage has no validation data.")
        summarizer = Summarizer(FrozenModel(stage.pretrained, self.engine.read, self.world.device, self.engine.dtype))
        revisions = stage.pretrained.extras.revisions
        summaries = summarize_corpus(
            summarizer, corpus, stage.validation_subset, stage.search, revisions, self.world, "validation"
        )
        return validation_report(summaries, corpus, stage.validation_subset, stage.search, revisions)
