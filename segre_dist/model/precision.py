"""Which device and number format to compute in."""

import torch

from segre_dist.errors import UserError, suggestion
from segre_kernels.linear import has_native_bfloat16, has_onednn

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16, "int8": torch.int8}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def resolve_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_native_bfloat16(device) else torch.float32
    if precision not in _DTYPES:
        raise UserError(f"Unknown dtype {precision}. {suggestion(precision, ['auto', *_DTYPES])}")
    if precision == "int8" and not has_onednn(device):
        raise UserError("The dtype int8 is for x86 CPUs with AVX2 or later. Use auto on this device.")
    return _DTYPES[precision]
