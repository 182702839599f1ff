"""Decides between a fused kernel and its reference, and gets work to a device."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_SWITCH = "SEGRE_KERNELS"
_OLDEST_CARD = (8, 0)  # FlashAttention and bf16 matmuls begin with Ampere

# Triton reads this too, when a kernel is defined, and then runs it on the CPU through numpy.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def why_not_fused(device: torch.device) -> str | None:
    """What keeps every fused kernel off this device, if anything does."""
    choice = os.environ.get(_SWITCH) or "auto"
    if choice not in ("auto", "reference"):
        raise ValueError(f"{_SWITCH} must be auto or reference, not {choice}.")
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
    # Triton builds a small C module the first time that it launches a kernel.
    if not INTERPRETED and not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "triton finds no C compiler"
    return None


def why_not_triton(device: torch.device) -> str | None:
    return why_not_fused(device) or _missing_tool()


def uses_triton(device: torch.device) -> bool:
    return why_not_triton(device) is None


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
