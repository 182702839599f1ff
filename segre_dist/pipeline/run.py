"""Runs the stages in order."""

import gc
from contextlib import nullcontext
from typing import Literal

from segre_dist import console
from segre_dist.config import Config
from segre_dist.data.pool import Pool
from segre_dist.errors import UserError, memory_advice
from segre_dist.parallel.join import join_world
from segre_dist.parallel.world import World
from segre_dist.pipeline.candidates import Part, make_candidates
from segre_dist.pipeline.checks import check_ranks
from segre_dist.pipeline.job import Job
from segre_dist.pipeline.results import show_results, tell_outcome
from segre_dist.pipeline.testing import score_test_set
from segre_dist.report.run import write_run_report
from segre_dist.train.loop import Trainer
from segre_dist.train.stage import Stage, has_trained

Goal = Literal["mle", "candidates", "train", "test"]

_TO_SAVE_MEMORY = (
    "Lower train.micro_batch_tokens, or set train.activation_checkpointing=true or train.freeze=encoder. "
    "On several GPUs, engine=zero3 and engine=fsdp need least."
)


def run(config: Config, goal: Goal, part: Part | None = None) -> None:
    with join_world(config.engine) as world:
        run_in(world, config, goal, part)


def run_in(world: World, config: Config, goal: Goal, part: Part | None = None) -> None:
    """Does what is missing, up to and including `goal`. With a `part`, it makes only that share of the candidates."""
    job = Job.prepare(config, world)
    with nullcontext() if part else world.lock(job.folder):
        if mle := job.mle_stage():
            _run_mle(job, mle)
        if goal == "mle":
            return
        main = job.main_stage()
        will_train = goal != "candidates" and not world.agreed(main.is_finished())
        if will_train:
            check_ranks(job.config, world)
        if will_train and world.is_main:
            main.check_disk()
        needs_pool = goal == "candidates" or (will_train and main.objective.uses_candidates and not main.is_online)
        if goal == "candidates":
            main.stored_state()  # refuses a folder that holds another run
        pool = make_candidates(main, world, part) if needs_pool else None
        if part:
            return
        # Only now is it certain that these settings agree with what the folder holds.
        job.save_config()
        if goal == "candidates":
            return
        _train(job, main, pool)
        scores = score_test_set(main, job.test, world) if goal == "test" and job.test else None
        if world.is_main:
            if main.steps or scores:
                write_run_report(job.folder)
            show_results([mle, main] if mle else [main], scores)


def _run_mle(job: Job, mle: Stage) -> None:
    """The points of a sweep and the tasks of an array share this stage. One trains it, and the others wait."""
    world = job.world
    if not (is_finished := world.agreed(mle.is_finished())):
        check_ranks(job.config, world)
    with nullcontext() if is_finished else world.lock(mle.folder, wait=True):
        if world.is_main and not mle.is_finished():
            if has_trained(job.folder):
                raise UserError(
                    f"{job.folder} holds another run, which did not start from this MLE stage. "
                    "Undo the change to mle.*, or choose another output_dir."
                )
            mle.check_disk()
            job.save_config()
        _train(job, mle, None)


def _train(job: Job, stage: Stage, pool: Pool | None) -> None:
    if job.world.agreed(stage.is_finished()):
        console.say(f"{stage.name}: complete in {stage.model_folder}")
    else:
        with memory_advice(_TO_SAVE_MEMORY):
            Trainer(stage, pool, job.world, job.make_engine).run()
        gc.collect()  # an engine's hooks form cycles, which would keep this stage's memory through the next
    if job.world.is_main:
        tell_outcome(stage)
