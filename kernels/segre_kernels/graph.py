"""Replays a function's kernels as one CUDA graph, so that the host does not launch them one by one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from segre_kernels.backend import why_not_fused

_ONE_CAPTURE = threading.RLock()  # a process may have only one under way
_thread = threading.local()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """On the stream of all captures. Run a function here first, which loads its kernels: a capture may not do that."""
    with _ONE_CAPTURE, torch.cuda.device(device):
        stream, usual = _side_stream(device), torch.cuda.current_stream()
        stream.wait_stream(usual)
        with torch.cuda.stream(stream):
            yield
        usual.wait_stream(stream)


def capture[T](function: Callable[[], T], beside: torch.cuda.CUDAGraph | None) -> tuple[torch.cuda.CUDAGraph, T]:
    """Records it without running it, inside `aside`. It shares its working memory with the graph `beside`.

    `function` must keep its shapes and find its inputs in the same memory each time. The caller keeps those alive.
    Unlike `torch.cuda.graph`, this neither waits for the device nor empties the allocator's cache.
    """
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(beside.pool() if beside else None, "thread_local")  # which lets NCCL's watchdog go on polling
    try:
        return graph, function()
    finally:
        graph.capture_end()


def replayable(function: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """The first call runs and captures it. Each later one overwrites the result of the last.

    A thread's graphs share their memory, so one is finished with before the next is begun.
    """
    if device.type != "cuda" or why_not_fused(device, "search graphs"):
        return function
    captured: list[tuple[torch.cuda.CUDAGraph, Tensor]] = []

    def call() -> Tensor:
        for graph, result in captured:
            graph.replay()
            return result
        with aside(device):
            result, last = function(), vars(_thread)
            captured.append(capture(function, last.get(str(device))))
            last[str(device)] = captured[0][0]
        return result

    return call
