"""Runs the stages in order."""

import gc
from contextlib import nullcontext
from typing import Literal

import torch

from segre_dist import console
from segre_dist.config import Config
from segre_dist.errors import Missing, UserError, memory_advice
from segre_dist.parallel.join import join_world
from segre_dist.parallel.select import choose_engine, with_engines_precision
from segre_dist.parallel.world import World
from segre_dist.pipeline.candidates import Part, make_candidates
from segre_dist.pipeline.checks import check_nothing_is_lost, check_ranks, check_settings
from segre_dist.pipeline.downloads import require_downloads
from segre_dist.pipeline.job import Job
from segre_dist.pipeline.results import show_results, tell_outcome
from segre_dist.pipeline.testing import is_scored, score_test_set, set_stale_scores_aside
from segre_dist.report.run import write_run_report
from segre_dist.train.card import write_card
from segre_dist.train.disk import check_disk
from segre_dist.train.loop import Trainer
from segre_dist.train.resume import is_finished, stored_state
from segre_dist.train.stage import Stage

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
    config = with_engines_precision(config, world)
    choose_engine(config, world)  # which refuses one that cannot run
    check_settings(config)
    world.on_main(check_nothing_is_lost, config)
    require_downloads(config)
    with world.main_first():
        job = Job.prepare(config)
    with nullcontext() if part else world.lock(job.folder.path):
        if mle := job.mle_stage():
            # The points of a sweep and the tasks of an array share this stage. One trains it, and the others wait.
            with nullcontext() if world.on_main(is_finished, mle) else world.lock(mle.folder.path, wait=True):
                _train(job, mle, world)
        if goal == "mle":
            return
        main = job.main_stage()
        if goal == "candidates":
            has_begun = world.on_main(stored_state, main)  # which refuses a folder that holds another run
            make_candidates(main, world, part)
            if not (part or has_begun):
                world.on_main(job.save_config, main)
            return
        _train(job, main, world)
        is_tested, scores = goal == "test" and job.data.test is not None, None
        if is_tested and not world.on_main(is_scored, main):
            world.on_main(job.save_config, main)
            scores = score_test_set(main, world)
        elif is_tested:
            console.say(f"test: complete in {job.folder.predictions}")
        else:
            world.on_main(set_stale_scores_aside, main)
        if world.is_main:
            if main.steps or is_tested:
                write_run_report(job.folder.path, scores=scores, overlap=job.data.overlap())
            write_card(main, job.folder.scores.read() if job.folder.has_own_predictions() else None)
            show_results([mle, main] if mle else [main], job.folder.scores.read() if is_tested else None)


def _train(job: Job, stage: Stage, world: World) -> None:
    if world.on_main(is_finished, stage):
        console.say(f"{stage.name}: complete in {stage.folder.model}")
    else:
        if stage.folder is not job.folder and job.folder.has_trained():
            raise UserError(
                f"{job.folder.path} holds another run, which did not start from this MLE stage. "
                "Undo the change to mle.*, or choose another output_dir."
            )
        check_ranks(job.config, world)
        world.on_main(check_disk, stage)
        pool = make_candidates(stage, world) if stage.objective.uses_candidates and not stage.is_online else None
        with memory_advice(_TO_SAVE_MEMORY):
            trainer = Trainer(stage, pool, world)
            world.on_main(job.save_config, stage)  # only now is it certain that this run can go on
            trainer.run()
        del trainer
        gc.collect()  # an engine's hooks form cycles, which would keep this stage's memory through the next
    if world.is_main:
        tell_outcome(stage)


def why_outdated(config: Config) -> str | None:
    """Why the results in the run's folder are not those of these settings and of their inputs as they are now.

    If an input is not at hand, nothing is known against them.
    """
    try:
        with console.muted():
            job = Job.prepare(with_engines_precision(config, World(torch.device("cpu"))))
            if ((mle := job.mle_stage()) and not is_finished(mle)) or not is_finished(main := job.main_stage()):
                return "Its training has not ended."
            return (
                None if job.data.test is None or is_scored(main) else "Its test scores are of other data or settings."
            )
    except Missing:
        return None
    except UserError as refusal:
        return str(refusal)
