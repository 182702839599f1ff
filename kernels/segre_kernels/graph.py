"""Replays a function's kernels as one CUDA graph, so that the host does not launch them one by one."""

import threading
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from segre_kernels.backend import INTERPRETED

_ONE_CAPTURE = threading.Lock()  # a process may have only one under way


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all captures, since cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


def replayable(function: Callable[[], Tensor], device: torch.device) -> Callable[[], Tensor]:
    """`function` must keep its shapes, find its inputs in the same memory each time, and do no harm if it runs twice.

    The caller keeps those inputs alive, and each call overwrites the result of the last.
    """
    if device.type != "cuda" or INTERPRETED:
        return function
    with _ONE_CAPTURE, torch.cuda.device(device):
        stream, graph = _side_stream(device), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function()  # compiles and loads the kernels, which a capture may not do
        # A capture begins by waiting for the whole device. "thread_local" lets NCCL's watchdog go on polling.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            result = function()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
