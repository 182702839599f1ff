"""The training loop."""

import time
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from segre_dist import console
from segre_dist.data.pool import Pool
from segre_dist.model.folder import ModelFolder
from segre_dist.model.layers import describe_kernels
from segre_dist.model.lora import initial_adapters, is_frozen
from segre_dist.model.precision import resolve_dtype
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import ReadWeight, build, skeleton
from segre_dist.objectives import build_objective
from segre_dist.parallel.engine import Engine
from segre_dist.parallel.select import choose_engine
from segre_dist.parallel.world import StoppedTogether, World
from segre_dist.selfcheck import check_device
from segre_dist.train import checkpoint
from segre_dist.train.examples import Examples, OnlineExamples
from segre_dist.train.fit import Fit, fit
from segre_dist.train.logs import Logs, unvalidated_row
from segre_dist.train.memory import peak_memory_gb, release_freed_memory
from segre_dist.train.resume import resume_point
from segre_dist.train.schedule import Schedule
from segre_dist.train.selection import forget_earlier_start, keep_model
from segre_dist.train.speed import speeds, tracing
from segre_dist.train.stage import Stage
from segre_dist.train.update import Updater
from segre_dist.train.validation import in_words, validate

_MAX_VALIDATION_INTERVAL = 1000


class Trainer:
    def __init__(self, stage: Stage, pool: Pool | None, world: World) -> None:
        """Builds the model and brings it to the stage's last checkpoint, if there is one."""
        config, pretrained = stage.config, stage.model
        self.stage, self.world = stage, world
        self.state, latest = world.on_main(resume_point, stage)
        self.state.overlap, self.state.model = stage.data.overlap(), None
        self.schedule = Schedule(self.state.lr, self.state.warmup)
        saved = checkpoint.Reader(latest) if latest else None
        dtype = resolve_dtype(config.train.precision, world.device)
        check_device(pretrained, world.device, dtype)
        fitted = fit(config, pretrained.spec, dtype, world)
        self.engine = self._engine(self._first_weights(saved), fitted, dtype)
        self.objective = build_objective(config.objective, pretrained, self.engine.read, world.device)
        self.updater = Updater(
            self.engine, self.objective, pretrained, fitted.micro_batch_tokens, config.seed, fitted.replayed_tokens
        )
        self.examples = (
            OnlineExamples(stage, self.state, self.engine, self.objective) if stage.is_online else Examples(stage, pool)
        )
        self._writer = checkpoint.Writer(stage.folder, self.engine, self.objective.side_models, self.state.step)

        release_freed_memory(world.device)
        by_length = np.argsort(stage.data.train.lengths("source") + stage.data.train.lengths("reference"))
        longest = by_length[-config.train.batch_size :].tolist()
        trial = self.examples.for_rehearsal(longest)
        self.updater.rehearse([self.objective.request(example, np.random.default_rng(0)) for example in trial])
        release_freed_memory(world.device)
        self.best: dict[str, Any] | None = None
        if saved:
            saved.restore(self.engine, self.objective.side_models, self.state.step)
            if self.engine.dtype == torch.float16 and self.state.loss_scale:
                self.engine.loss_scale = self.state.loss_scale
            console.say(f"{stage.name}: resuming after step {self.state.step}")
            self.best = world.on_main(stage.folder.selection.read) or None if stage.data.validation else None
            if stage.data.validation and stage.is_over(self.state):  # a stopped run that is to end where it stands
                self.state.unlogged = world.on_main(unvalidated_row, stage.folder, self.state.step)

    def _first_weights(self, saved: checkpoint.Reader | None) -> ReadWeight:
        """With LoRA, a checkpoint has only the adapters."""
        pretrained = self.stage.model
        if not pretrained.spec.lora:
            return saved.weight if saved else pretrained.load_weights().pop
        first = pretrained.load_weights() | initial_adapters(skeleton(Seq2Seq, pretrained.spec), self.stage.config.seed)
        return lambda name: saved.weight(name) if saved and not is_frozen(name) else first[name]

    def _engine(self, read: ReadWeight, fitted: Fit, dtype: torch.dtype) -> Engine:
        config, pretrained, world = self.stage.config, self.stage.model, self.world
        spec = pretrained.spec.with_dropout(config.model.dropout)
        model = build(Seq2Seq, spec, read, world.device)
        model.freeze(config.train.freeze)
        model.checkpoint_activations(config.train.activation_checkpointing)
        parameters = sum(parameter.numel() for parameter in model.parameters())
        counted = f"{parameters:,} parameters{' to train' * bool(spec.lora)}"
        console.say(f"{self.stage.name}: {counted}, {dtype} on {world.size} x {world.device.type}")
        console.say(f"{self.stage.name}: {fitted}")
        console.say(f"{self.stage.name}: {describe_kernels(spec.backbone, world.device, dtype)}")
        world.barrier()
        return choose_engine(config.changed(engine=fitted.engine), world)(model, config.train, dtype, world)

    def run(self) -> None:
        stage, state, world = self.stage, self.state, self.world
        batch_size = stage.config.train.batch_size
        console.say(f"{stage.name}: {stage.steps:,} updates of up to {batch_size} documents; {self.schedule}")
        first_step = state.step + 1 if state.step and state.unlogged is None else state.step
        with closing(self.engine), closing(Logs(stage.folder, first_step, world)) as logs:
            try:
                self._train(logs)
            except StoppedTogether:
                if state.step:
                    self._save(logs)
                place = f"after step {state.step}" if state.step and not state.unlogged else "in validation"
                console.say(f"{stage.name}: stopped {place}")
                raise
            finally:
                self._writer.finish()
            if self.best is None:
                keep_model(stage, self.engine, state.step, None)
        peaks = ", ".join(f"{peak:.1f}" for peak in world.gather(peak_memory_gb(world.device)))
        console.say(f"{stage.name}: peak memory of each rank, in GB: {peaks}")
        world.on_main(self._conclude)

    def _conclude(self) -> None:
        folder = self.stage.folder
        self.state.model, self.state.online = ModelFolder.open(folder.model).digest(), []
        folder.training.write(asdict(self.state))
        checkpoint.remove_others(folder, self.state.step)

    def _train(self, logs: Logs) -> None:
        stage, state, config = self.stage, self.state, self.stage.config
        interval = config.validation.every or min(stage.sampler.steps_per_epoch, _MAX_VALIDATION_INTERVAL)
        if state.step == 0 and stage.data.validation:
            if self.world.is_main:
                forget_earlier_start(stage)
            state.start = self._validate()
            logs.write(0, {}, validation=state.start)
        with (
            console.progress(stage.name, stage.steps, state.step) as advance,
            tracing(config.train.profile, stage.folder.trace, self.world) as trace,
        ):
            while not stage.is_over(state):
                if state.unlogged is None:
                    state.unlogged = self._update(state.step + 1)
                    state.step += 1
                    advance(note=f"loss {state.unlogged['loss']:.4f}")
                    if trace:
                        trace.step()
                due = stage.data.validation and (state.step % interval == 0 or state.step >= stage.steps)
                start, report = state.start if state.step == 1 else None, self._validate() if due else None
                logs.write(state.step, state.unlogged, validation_at_start=start, validation=report)
                state.unlogged = None
                if state.step % config.train.save_every == 0 or stage.is_over(state):
                    self._save(logs)
                if not stage.is_over(state):
                    self.world.raise_if_stopped()

    def _save(self, logs: Logs) -> None:
        logs.sync()
        state = self.state
        state.loss_scale = self.engine.loss_scale if self.engine.dtype == torch.float16 else None
        self._writer.save(state)

    def _update(self, step: int) -> dict[str, float]:
        stage, started = self.stage, time.perf_counter()
        documents, rngs = zip(*stage.sampler.batch(step), strict=True)
        requests = list(map(self.objective.request, self.examples.for_step(step, documents), rngs))
        ids, ready = [stage.data.train.id(index) for index in documents], time.perf_counter()
        values = self.updater.update(
            step, ids, requests, self.schedule.rate(step), partial(self.examples.prepare, step + 1)
        )
        self.examples.after_update()
        release_freed_memory(self.world.device)
        is_frozen = stage.config.train.freeze == "encoder"
        return values | speeds(requests, stage.model.spec.backbone, is_frozen, self.world, started, ready)

    def _validate(self) -> dict[str, Any]:
        stage, state = self.stage, self.state
        report = validate(stage, self.engine, state)
        release_freed_memory(self.world.device)
        # A resumed run meets again the steps that it had not saved, and the best may be among them.
        competes = state.step or stage.config.validation.step_0_competes
        if competes and (self.best is None or report["score"] > self.best["validation"]["score"]):
            self.best = {"step": state.step, "validation": report}
            keep_model(stage, self.engine, **self.best)
        best_step = self.best["step"] if self.best else 0
        state.stale_validations = 0 if best_step >= state.step else state.stale_validations + 1
        state.last_score = report["score"]
        console.say(f"{stage.name}: step {state.step}, {in_words(report)}; the best is step {best_step}")
        return report
