"""This process's memory."""

import ctypes
import platform
import resource
import sys

import torch


def peak_memory_gb(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def release_freed_memory(device: torch.device) -> None:
    """glibc keeps the gigabytes that an update has freed. Packed batches never have the same shape twice, so it reuses
    them badly, and a run on a CPU would keep growing."""
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
