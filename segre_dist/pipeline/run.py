"""Runs the stages in order."""

import gc
from typing import Literal

from segre_dist import console
from segre_dist.config import Config
from segre_dist.data.pool import Pool
from segre_dist.errors import UserError
from segre_dist.parallel.world import World, join_world
from segre_dist.pipeline.candidates import make_candidates
from segre_dist.pipeline.job import Job
from segre_dist.pipeline.results import show_results, tell_outcome
from segre_dist.pipeline.testing import score_test_set
from segre_dist.train.loop import Trainer
from segre_dist.train.stage import Stage, has_trained

Goal = Literal["candidates", "train", "test"]


def run(config: Config, goal: Goal) -> None:
    """Does what is missing, up to and including `goal`."""
    with join_world() as world:
        if not world.is_main:
            console.silence()
        job = Job.prepare(config, world)
        if mle := job.mle_stage():
            if not mle.is_finished():
                if has_trained(job.folder):
                    raise UserError(
                        f"{job.folder} holds another run, which did not start from this MLE stage. "
                        "Undo the change to mle.*, or choose another output_dir."
                    )
                job.save_config()
            _train(mle, None, world)
        main = job.main_stage()
        needs_pool = not main.is_finished() and main.objective.uses_candidates
        pool = make_candidates(main, world) if needs_pool or goal == "candidates" else None
        # Only now is it certain that these settings agree with what the folder holds.
        job.save_config()
        if goal == "candidates":
            return
        _train(main, pool, world)
        scores = score_test_set(main, job.test, world) if goal == "test" and job.test else None
        if world.is_main:
            show_results([mle, main] if mle else [main], scores)


def _train(stage: Stage, pool: Pool | None, world: World) -> None:
    if stage.is_finished():
        console.say(f"{stage.name}: complete in {stage.model_folder}")
    else:
        Trainer(stage, pool, world).run()
        gc.collect()  # DeepSpeed's hooks form cycles, which would keep this stage's memory through the next
    if world.is_main:
        tell_outcome(stage)
