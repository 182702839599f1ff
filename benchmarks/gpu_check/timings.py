"""The parts that use the device themselves. Each runs in a new process, since one fault can spoil all later calls."""

import traceback
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu_check import kernels, search, updates
from benchmarks.gpu_check.plan import Row, Size
from segre_dist.doctor.machine import device_name, versions
from segre_dist.doctor.trial import save_random_model
from segre_dist.model.layers import describe_kernels
from segre_dist.model.precision import default_device, resolve_dtype

TIMINGS = {"kernels": kernels.measure, "updates": updates.measure, "search": search.measure}


def prepare(model: Path, size: Size) -> dict[str, Any]:
    """Writes the model, and describes the machine."""
    device = default_device()
    dtype = resolve_dtype("auto", device)
    save_random_model(model, size.config, size.load.length, device)
    described = {"device": device_name(device), "dtype": str(dtype), "versions": versions()}
    return described | {"kernels": describe_kernels(size.backbone, device, dtype)}


def timed_rows(part: str, model: Path, size: Size) -> list[Row]:
    # cuDNN's attention plans anew for each shape. The baselines would be charged for that at nearly every call.
    torch.backends.cuda.enable_cudnn_sdp(False)
    rows = []
    try:
        for row in TIMINGS[part](model, size):
            rows.append(row)
    except Exception:  # the rows before it still count
        rows.append(Row(part, status="failed", details={"log": traceback.format_exc()}))
    return rows
