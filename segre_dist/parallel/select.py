"""Picks the engine for a job."""

from importlib.util import find_spec

from segre_dist.errors import UserError
from segre_dist.parallel.engine import Engine
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World, is_launched


def engine_class(name: str | None, world: World) -> type[Engine]:
    name = name or ("single" if world.size == 1 else "zero2")
    if name == "single":
        if world.size > 1:
            raise UserError(f"engine=single cannot run on {world.size} ranks. Set engine=zero2.")
        return SingleEngine
    if find_spec("deepspeed") is None:
        raise UserError(f"engine={name} needs DeepSpeed. Install it with `pip install deepspeed`.")
    if not is_launched():
        raise UserError(f"engine={name} needs a launcher: deepspeed --module segre_dist train RECIPE engine={name}")
    from segre_dist.parallel.zero import ZeroEngine  # DeepSpeed is optional, and slow to import

    return ZeroEngine
