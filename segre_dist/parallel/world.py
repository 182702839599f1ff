"""The processes of a job, and what they do together."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor

from segre_dist import console, stopping
from segre_dist.errors import UserError
from segre_dist.store.lock import Busy, Lock

_STOP_KEY = "segre/stop"
_RETRY = 2.0  # seconds between tries for a busy folder


class StoppedTogether(stopping.Stopped):
    """Every rank raises it at the same point."""


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    store: dist.Store | None = None  # there is one if and only if there is a process group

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

    def gather[T](self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def agreed[T](self, value: T) -> T:
        """Rank 0's value. Other nodes may see a shared file system as it was some seconds ago."""
        return self.gather(value)[0]

    def on_main[T](self, work: Callable[..., T], *arguments: Any) -> T:
        """Only rank 0 does it. All get its result, or raise its refusal."""
        try:
            result, refusal = work(*arguments) if self.is_main else None, None
        except UserError as error:
            result, refusal = None, error
        result, refusal = self.agreed((result, refusal))
        if refusal:
            raise refusal
        return cast(T, result)

    def share[T](self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part. Each item goes to exactly one rank."""
        return items[self.rank :: self.size]

    def merge[T](self, results: Iterator[T], total: int) -> Iterator[T]:
        """The results for every rank's `share` of `total` items, in the order of the items, as they come."""
        for _ in range(0, total, self.size):
            yield from (result for result in self.gather(next(results, None)) if result is not None)

    def until_stopped[T](self, results: Iterable[T]) -> Iterator[T]:
        """Ends early once any rank has had a signal. It is no collective, so callers then count what all ranks did."""
        for result in results:
            yield result
            if self.store and stopping.wanted.is_set():
                self.store.set(_STOP_KEY, "")
            if stopping.wanted.is_set() or (self.store and self.store.check([_STOP_KEY])):
                return

    def raise_if_stopped(self) -> None:
        if self.sum(torch.tensor([int(stopping.wanted.is_set())], device=self.device)):
            raise StoppedTogether

    @contextmanager
    def lock(self, folder: Path, wait: bool = False) -> Iterator[None]:
        """Keeps other jobs from writing `folder`. If one already is, this waits for it or raises `Busy`."""
        locks: list[Lock] = []
        for attempt in count():
            try:
                self.on_main(lambda: locks.append(Lock(folder)))
                break
            except Busy:
                if not wait:
                    raise
            if not attempt:
                console.say(f"Waiting for another job that is writing {folder}")
            time.sleep(_RETRY)
            self.raise_if_stopped()
        try:
            yield
        finally:
            for lock in locks:
                lock.release()
