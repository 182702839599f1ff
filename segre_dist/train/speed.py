"""How fast the updates run, and a profiler's trace of a few."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import profiler

from segre_dist import console
from segre_dist.model.batch import Request
from segre_dist.model.spec import Architecture
from segre_dist.parallel.world import World
from segre_dist.train import cost
from segre_dist.train.memory import peak_memory_gb

_WARM_UP = 3  # updates before a trace, which compile and allocate


def speeds(
    requests: Sequence[Request], config: Architecture, is_frozen: bool, world: World, started: float, ready: float
) -> dict[str, float]:
    """Over all ranks, of an update that began at `started` and had its data when `ready`."""
    seconds, device = time.perf_counter() - started, world.device
    values = {
        "documents_per_second": len(requests) / seconds,
        "tokens_per_second": sum(one.size for one in requests) / seconds,
        "data_wait_seconds": ready - started,
        "peak_memory_gb": peak_memory_gb(device),
    }
    if device.type == "cuda" and (peak := cost.peak_rate(torch.cuda.get_device_name(device))):
        operations = sum(3 * cost.forward_operations(config, one) for one in requests)
        operations -= is_frozen * sum(2 * cost.first_operations(config, len(one.source)) for one in requests)
        values["share_of_peak_rate"] = operations / seconds / (peak * world.size)
    return values


@contextmanager
def tracing(updates: int, path: Path, world: World) -> Iterator[profiler.profile | None]:
    """Of rank 0. The loop calls the profiler's `step` after each update."""
    if not (updates and world.is_main):
        yield None
        return

    def write(trace: profiler.profile) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        trace.export_chrome_trace(str(path))
        console.say(f"The profiler's trace is in {path}. It opens in Perfetto or chrome://tracing.")

    kinds = [profiler.ProfilerActivity.CPU, *[profiler.ProfilerActivity.CUDA] * (world.device.type == "cuda")]
    schedule = profiler.schedule(wait=_WARM_UP - 1, warmup=1, active=updates, repeat=1)
    with profiler.profile(activities=kinds, schedule=schedule, on_trace_ready=write, acc_events=True) as trace:
        yield trace
