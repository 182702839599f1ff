"""The processes of a job, as `deepspeed` or `torchrun` started them. A lone process opens no port."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from segre_dist.model.precision import default_device

T = TypeVar("T")

# Other ranks wait this long while one tokenises a corpus, writes a checkpoint or ends its last shard of candidates.
_TIMEOUT = timedelta(hours=2)


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()

    @contextmanager
    def main_first(self) -> Iterator[None]:
        """Rank 0 runs the block before the others, which then find what it has written."""
        if not self.is_main:
            self.barrier()
        yield
        if self.is_main:
            self.barrier()

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part. Each item goes to exactly one rank."""
        return items[self.rank :: self.size]

    def merge(self, results: Sequence[T]) -> list[T]:
        """The results for every rank's `share`, in the order of the items."""
        shares = self.gather(results)
        return [shares[index % self.size][index // self.size] for index in range(sum(map(len, shares)))]


@contextmanager
def join_world() -> Iterator[World]:
    device = default_device()
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        yield World(device)
        return
    if device.type == "cuda":
        # An index into the visible devices, of which a task may have been given only its own.
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
    world = World(device, dist.get_rank(), dist.get_world_size())
    yield world
    world.barrier()
    dist.destroy_process_group()


def is_launched() -> bool:
    """Whether a launcher started this process."""
    return dist.is_initialized()
