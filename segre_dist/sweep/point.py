"""Runs one point of a sweep, on however many ranks the launcher started."""

from contextlib import suppress

from segre_dist import console
from segre_dist.config import FROM_SCRATCH, ObjectiveConfig
from segre_dist.parallel.join import join_world
from segre_dist.parallel.launch import find_launch
from segre_dist.parallel.world import World
from segre_dist.pipeline.run import run_in
from segre_dist.recipe import load_config
from segre_dist.stopping import Stopped
from segre_dist.store.atomic import remove_folders
from segre_dist.store.lock import Busy
from segre_dist.sweep.folder import Outcome, has_scores, link_shared, untrained_folder, write_outcome, write_sweep
from segre_dist.sweep.grid import Point, Sweep


def run_point(sweep: Sweep, point: Point) -> None:
    launch = find_launch()
    if is_main := launch is None or launch.rank == 0:
        write_sweep(sweep)
        link_shared(sweep, point.config)
    try:
        with join_world(point.config.engine) as world:
            console.say(f"Point {point.label}")
            world.barrier()
            run_in(world, point.config, "test")
            _score_untrained(sweep, point, world)
            if is_main:
                remove_folders(point.folder.glob("checkpoints/step-*"))  # the weights stay in model/
                write_outcome(point, Outcome("finished"))
    except (Stopped, Busy):
        raise
    except Exception as error:
        if is_main:
            with suppress(OSError):  # a full disk must not hide the error
                write_outcome(point, Outcome("failed", str(error) or type(error).__name__))
        raise


def _score_untrained(sweep: Sweep, point: Point, world: World) -> None:
    """A run of no steps. The first point to finish makes it for all that start from the same model."""
    mle = point.config.for_mle()
    config = point.config.changed(
        output_dir=str(untrained_folder(sweep, point)),
        objective=mle.objective if mle else ObjectiveConfig(name="mle"),
        train={"steps": 0, "epochs": None, "freeze": "nothing"},
        validation={"step_0_competes": True},
        decode={"revisions": None},
    )
    is_random = config.model.name == FROM_SCRATCH and not mle
    if is_random or not (config.data.has("test") or config.data.has("validation")) or world.agreed(has_scores(config)):
        return
    with suppress(Busy), world.lock(config.folder / ".claim"):
        # Points differ in settings that a run records. One that has begun keeps those of the point that began it.
        begun = config.folder / "config.yaml"
        if world.agreed(begun.exists()):
            stored = world.agreed(load_config(str(begun)) if world.is_main else config)
            config = stored.changed(output_dir=config.output_dir)
        console.say("The untrained model")
        if world.is_main:
            link_shared(sweep, config)
        world.barrier()
        run_in(world, config, "test")
