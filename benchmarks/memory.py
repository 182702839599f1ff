"""Each engine's memory beside its formula: torchrun --standalone --nproc-per-node 2 -m benchmarks.memory

The documents are a few tokens long, so what is measured is all that does not depend on the batch.
"""

import argparse
import ctypes
import gc
import threading
from collections.abc import Callable

import numpy as np
import torch

from benchmarks import cost
from segre_dist import console
from segre_dist.config import Config, DataConfig
from segre_dist.data.tokenizer import Text
from segre_dist.model.precision import resolve_dtype
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.segre import SeGRe
from segre_dist.model.weights import build
from segre_dist.objectives import build_objective
from segre_dist.objectives.base import Example
from segre_dist.parallel.join import join_world
from segre_dist.parallel.select import choose_engine
from segre_dist.parallel.world import World
from segre_dist.train.update import Updater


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


def measure_gb(pretrained: Pretrained, name: str, world: World) -> float:
    config = Config(data=DataConfig(train=""), engine=name).changed(train={"precision": "bfloat16"})
    make_engine, dtype = choose_engine(config, world), resolve_dtype(config.train.precision, world.device)
    gc.collect()
    before = _in_use(world.device)
    model = build(SeGRe, pretrained.config, True, pretrained.load_weights().pop, world.device)
    engine = make_engine(model, config.train, dtype, world)
    objective = build_objective(config.objective, pretrained, engine.read, world.device)
    text = Text(np.array([0, 9, 2], np.int32))
    requests = [objective.request(Example(text.tokens, text, [text]), np.random.default_rng(0))] * 2 * world.size
    updater = Updater(engine, objective, pretrained, micro_batch_tokens=1, seed=0)
    updater.rehearse(requests)
    peak = _peak(lambda: updater.update(1, [""] * len(requests), requests, 1e-6), world.device)
    engine.close()
    return max(world.gather(peak - before)) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/bart-base")
    parser.add_argument("--engines", nargs="+", default=["zero1", "zero2", "zero3", "fsdp"])
    options = parser.parse_args()
    pretrained = Pretrained.open(options.model).with_extras(revises=True)
    with join_world(options.engines[0]) as world:
        for name in options.engines:
            formula = cost.state_gb(pretrained.config, name, world.size)
            measured = measure_gb(pretrained, name, world)
            console.show(f"{name} on {world.size}: {measured:.2f} GB measured, {formula:.2f} GB by the formula")


if __name__ == "__main__":
    main()
