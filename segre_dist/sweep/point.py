"""Runs one point of a sweep, on however many ranks the launcher started."""

from contextlib import suppress

from segre_dist import console
from segre_dist.config import FROM_SCRATCH
from segre_dist.parallel.join import join_world
from segre_dist.parallel.launch import find_launch
from segre_dist.parallel.world import World
from segre_dist.pipeline.run import run_in
from segre_dist.stopping import Stopped
from segre_dist.store.atomic import remove_folders
from segre_dist.store.lock import Busy
from segre_dist.sweep.folder import link_shared, write_sweep
from segre_dist.sweep.grid import Point, Sweep
from segre_dist.sweep.results import Outcome, untrained_config, untrained_outcome


def run_point(sweep: Sweep, point: Point) -> None:
    launch = find_launch()
    if is_main := launch is None or launch.rank == 0:
        write_sweep(sweep)
        link_shared(sweep, point, point.config)
    try:
        with join_world(point.config.engine) as world:
            console.say(f"Point {point.label}")
            world.barrier()
            run_in(world, point.config, "test")
            _score_untrained(sweep, point, world)
            if is_main:
                remove_folders(point.folder.saved_checkpoints())  # the weights stay in model/
                point.folder.outcome.write(Outcome("finished")._asdict())
    except (Stopped, Busy):
        raise
    except Exception as error:
        if is_main:
            with suppress(OSError):  # a full disk must not hide the error
                point.folder.outcome.write(Outcome("failed", str(error) or type(error).__name__)._asdict())
        raise


def _score_untrained(sweep: Sweep, point: Point, world: World) -> None:
    """The first point to finish makes it for all that start from the same model."""
    data, is_random = point.config.data, point.config.model.name == FROM_SCRATCH and not point.config.for_mle()
    if is_random or not (data.has("test") or data.has("validation")):
        return
    if world.on_main(lambda: untrained_outcome(sweep, point).status == "finished"):
        return
    with suppress(Busy), world.lock(sweep.folder.shared / point.shared["untrained"] / ".claim"):
        console.say("The untrained model")
        config = untrained_config(sweep, point)
        world.on_main(link_shared, sweep, point, config)
        run_in(world, config, "test")
