"""Picks the engine for a job, and refuses one that cannot run."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch

from segre_dist.config import Config, TrainConfig
from segre_dist.errors import UserError
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.parallel.ddp import DdpEngine
from segre_dist.parallel.engine import Engine
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World
from segre_dist.parallel.zero_settings import zero_file

MakeEngine = Callable[[Seq2Seq, TrainConfig, torch.dtype, World], Engine]


def engine_name(config: Config, world: World) -> str:
    """On several GPUs, a stage takes a sharding engine in place of the default if its model needs that."""
    return config.engine or ("single" if world.size == 1 else "ddp" if world.device.type == "cuda" else "zero2")


def with_engines_precision(config: Config, world: World) -> Config:
    """A DeepSpeed file may settle `train.precision=auto`."""
    file = zero_file(engine_name(config, world))
    return config.changed(train={"precision": file.precision(config.train.precision)}) if file else config


def choose_engine(config: Config, world: World) -> MakeEngine:
    name = engine_name(config, world)
    file = zero_file(name)
    if config.train.optimizer == "apex":
        _check_apex(world, is_possible=name != "fsdp" and not (file and file.offloads_optimizer))
    if name == "single":
        if world.size > 1:
            raise UserError(f"engine=single cannot run on {world.size} ranks. Set engine=ddp or engine=zero2.")
        return SingleEngine
    settings = file.settings(config.train, world.size) if file else {}
    if file and find_spec("deepspeed") is None:
        raise UserError(f"engine={name} needs DeepSpeed. Install it with `pip install deepspeed`, or set engine=fsdp.")
    if world.store is None:
        raise UserError(
            f"engine={name} needs a launcher: torchrun --standalone --nproc-per-node gpu -m segre_dist run RECIPE"
        )
    if name == "ddp":
        return DdpEngine
    if file is None:
        from segre_dist.parallel.fsdp import FsdpEngine

        return FsdpEngine
    from segre_dist.parallel.zero import ZeroEngine, check_settings  # DeepSpeed is optional, and slow to import

    check_settings(settings, str(file.path))
    return partial(ZeroEngine, settings=settings)


def _check_apex(world: World, is_possible: bool) -> None:
    if not is_possible:
        raise UserError("train.optimizer=apex works neither with fsdp nor with an optimizer that is offloaded.")
    if world.device.type != "cuda" or find_spec("amp_C") is None:
        raise UserError(
            "train.optimizer=apex needs a GPU and NVIDIA's apex, built from source with its CUDA extensions. "
            "The package of that name on PyPI is something else."
        )
