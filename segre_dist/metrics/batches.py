"""Batches for the metrics that run a model."""

from collections.abc import Callable, Iterable, Iterator

_TOKENS = {"cpu": 1024, "cuda": 16384}


def batches[T](items: Iterable[T], size: Callable[[T], int], device: str) -> Iterator[list[T]]:
    """Items of like size together, the largest first, within a budget of tokens that suits the kind of device."""
    waiting = sorted(items, key=size)
    while waiting:
        count = max(1, _TOKENS.get(device, _TOKENS["cuda"]) // size(waiting[-1]))
        yield waiting[-count:]
        del waiting[-count:]
