"""Each engine's memory and traffic beside their formulas: torchrun --standalone --nproc-per-node 2 -m benchmarks.memory

The documents are a few tokens long, so what is measured is all that does not depend on the batch.
"""

import argparse
import ctypes
import gc
import re
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from benchmarks import cost
from segre_dist import console
from segre_dist.config import Config, DataConfig
from segre_dist.data.tokenizer import Text
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import resolve_dtype
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import build_objective
from segre_dist.objectives.base import Example
from segre_dist.parallel.join import join_world
from segre_dist.parallel.select import choose_engine
from segre_dist.parallel.world import World
from segre_dist.train.update import Updater

_MICRO_BATCHES = 2
_COLLECTIVE = re.compile("(all_?reduce)|gather|reduce|broadcast")


class _Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def _in_use(device: torch.device) -> int:
    """Bytes allocated now. On a CPU, that is what glibc has handed out from its heap and as maps of their own."""
    if device.type == "cuda":
        return torch.cuda.memory_allocated(device)
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Heap
    counts = mallinfo().counts
    return counts[4] + counts[7]


def _peak(work: Callable[[], object], device: torch.device) -> int:
    done, samples = threading.Event(), []

    def watch() -> None:
        while not done.wait(0.002):
            samples.append(_in_use(device))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return max(samples)


class _Traffic(TorchDispatchMode):
    """Counts what a rank would send in a ring of many: each collective's whole tensor, and an all-reduce's twice."""

    sent = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator.namespace in ("c10d", "_c10d_functional") and (kind := _COLLECTIVE.search(operator.name())):
            result = operator(*args, **(kwargs or {}))
            whole = max(sum(x.nbytes for x in tree_leaves(side) if isinstance(x, Tensor)) for side in (*args, result))
            self.sent += whole * (2 if kind[1] else 1)
            return result
        return operator(*args, **(kwargs or {}))


def measure_gb(pretrained: ModelFolder, name: str, world: World) -> tuple[float, float]:
    """The peak and the traffic of an update."""
    config = Config(data=DataConfig(train=""), engine=name).changed(train={"precision": "bfloat16"})
    make_engine, dtype = choose_engine(config, world), resolve_dtype(config.train.precision, world.device)
    gc.collect()
    before = _in_use(world.device)
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, world.device)
    engine = make_engine(model, config.train, dtype, world)
    objective = build_objective(config.objective, pretrained, engine.read, world.device)
    text = Text(np.array([0, 9, 2], np.int32))
    requests = (
        [objective.request(Example(text.tokens, text, [text]), np.random.default_rng(0))] * _MICRO_BATCHES * world.size
    )
    updater = Updater(engine, objective, pretrained, micro_batch_tokens=1, seed=0)
    updater.rehearse(requests)
    update = partial(updater.update, 1, [""] * len(requests), requests, 1e-6)
    peak = _peak(update, world.device)
    with _Traffic() as traffic:
        update()
    engine.close()
    return max(world.gather(peak - before)) / 1e9, traffic.sent / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/bart-base")
    parser.add_argument("--engines", nargs="+", default=["ddp", "zero1", "zero2", "zero3", "fsdp"])
    options = parser.parse_args()
    pretrained = ModelFolder.open(options.model).with_spec(revises=True)
    with join_world(options.engines[0]) as world:
        for name in options.engines:
            formula = cost.state_gb(pretrained.spec.backbone, name, world.size)
            measured, sent = measure_gb(pretrained, name, world)
            console.show(f"{name} on {world.size}: {measured:.2f} GB measured, {formula:.2f} GB by the formula")
            if world.size > 1:
                formula = cost.traffic(pretrained.spec.backbone, name, _MICRO_BATCHES) / 1e9
                console.show(f"{name}, traffic: {sent:.2f} GB measured, {formula:.2f} GB by the formula")


if __name__ == "__main__":
    main()
