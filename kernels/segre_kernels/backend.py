"""Decides between a fused kernel and its reference, and gets work to a device."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Kernel = Literal[
    "attention", "biased attention", "output layer", "norm", "overlap", "search", "search graphs", "training graphs"
]

FAILED: set[Kernel] = set()  # those that a check on this machine has replaced by their references

_SWITCH = "SEGRE_KERNELS"
_OLDEST_CARD = (8, 0)  # FlashAttention and bf16 matmuls begin with Ampere

# Triton reads this too, when a kernel is defined, and then runs it on the CPU through numpy.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def why_not_fused(device: torch.device, kernel: Kernel | None = None) -> str | None:
    """What keeps this fused kernel, or every one, off this device, if anything does."""
    choice = os.environ.get(_SWITCH) or "auto"
    if choice not in ("auto", "reference"):
        raise ValueError(f"{_SWITCH} must be auto or reference, not {choice}.")
    if kernel in FAILED:
        return "the fused kernel failed its check"
    return f"{_SWITCH}=reference" if choice == "reference" else _unfit_device(device)


@cache
def _unfit_device(device: torch.device) -> str | None:
    if device.type != "cuda":
        return None if INTERPRETED else "no GPU"
    if torch.version.hip:
        return "not an NVIDIA GPU"
    major, minor = torch.cuda.get_device_capability(device)
    return f"this card is sm_{major}{minor}, older than sm_80" if (major, minor) < _OLDEST_CARD else None


@cache
def _missing_tool() -> str | None:
    if find_spec("triton") is None:
        return "triton is not installed"
    if not INTERPRETED:
        from triton.runtime import driver

        try:
            driver.active.get_current_device()  # builds a C module, for which it needs a compiler and Python.h
        except Exception as error:
            return f"triton cannot build its driver: {error!r}"
    return None


def why_not_triton(device: torch.device, kernel: Kernel | None = None) -> str | None:
    return why_not_fused(device, kernel) or _missing_tool()


def uses_triton(device: torch.device, kernel: Kernel | None = None) -> bool:
    return why_not_triton(device, kernel) is None


def has_operators(library: str, *names: str) -> bool:
    """For torch's private operators, which any release may drop."""
    return all(hasattr(getattr(torch.ops, library), name) for name in names)


@contextmanager
def references() -> Iterator[None]:
    """Inside the block, the whole process takes the reference paths."""
    before = os.environ.get(_SWITCH, "auto")
    os.environ[_SWITCH] = "reference"
    try:
        yield
    finally:
        os.environ[_SWITCH] = before


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Triton launches on the current GPU, which need not be the one that holds the tensors."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, enable_fp_fusion=True, **constants)  # a default that Triton is about to change


def upload(values: NDArray[Any], device: torch.device) -> Tensor:
    """From pinned memory, because an ordinary copy makes the host wait for all that the GPU has queued."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def offsets(lengths: Sequence[int], device: torch.device) -> Tensor:
    """Where each of consecutive runs starts, and where the last one ends."""
    return upload(np.cumsum([0, *lengths], dtype=np.int32), device)


def free_memory(device: torch.device) -> int:
    """The bytes of a GPU that this process can still fill, those in its allocator's cache included."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
