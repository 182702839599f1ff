"""Which device and number format to compute in."""

import torch

from segre_dist.errors import UserError, suggestion
from segre_kernels.linear import has_int8, has_native_bfloat16

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, "int8": torch.int8}


def default_device() -> torch.device:
    """A GPU that is there and cannot be used is an error, since a CPU would take a hundred times as long."""
    # Once DeepSpeed is imported, `is_available` asks only NVML.
    if torch.cuda.is_available() and torch._C._cuda_getDeviceCount():
        return torch.device("cuda")
    if torch.version.cuda and torch.cuda.device_count():  # which NVML answers, whatever the driver's age
        raise UserError(
            f"There is a GPU, and torch {torch.__version__} cannot use it. Most often the driver is older than its "
            f"CUDA {torch.version.cuda}: see nvidia-smi, and install a build of torch for that driver. To use the CPU, "
            "set CUDA_VISIBLE_DEVICES to nothing."
        )
    return torch.device("cpu")


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_native_bfloat16(device) else torch.float32
    if precision not in _DTYPES:
        raise UserError(f"Unknown dtype {precision}. {suggestion(precision, ['auto', *_DTYPES])}")
    if precision == "int8" and not has_int8(device):
        raise UserError("The dtype int8 is for x86 CPUs with AVX2 or later. Use auto on this device.")
    return _DTYPES[precision]
