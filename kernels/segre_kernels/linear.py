"""Matmuls. With AVX-512 those in fp32 go through oneDNN, which beats `F.linear` by up to 2x there. With AVX2
alone it is a seventh slower."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_kernels.backend import has_operators

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_ONEDNN = _ONEDNN and has_operators("mkldnn", "_linear_pointwise", "_reorder_linear_weight")
_WIDE = torch.backends.cpu.get_cpu_capability() == "AVX512"
FEWEST_WEIGHTS = 1 << 16  # with fewer, a matmul takes less time than oneDNN needs to choose its kernel


def has_onednn(device: torch.device) -> bool:
    return _ONEDNN and device.type == "cpu"


def has_int8(device: torch.device) -> bool:
    return has_onednn(device) and has_operators("onednn", "qconv_prepack", "qconv_pointwise")


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _ONEDNN and torch.cpu.get_capabilities().get("avx512_bf16", False)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type that matmuls with `x` run in, autocast included."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def prefers_onednn(x: Tensor, weight_OI: Tensor) -> bool:
    """For many rows of x."""
    pays = _WIDE and has_onednn(x.device) and weight_OI.numel() >= FEWEST_WEIGHTS
    return pays and compute_dtype(x) == torch.float32


def matmul(x_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    """x @ weight.T + bias, for use outside autograd."""
    if prefers_onednn(x_NI, weight_OI):
        return torch.ops.mkldnn._linear_pointwise(x_NI, weight_OI, bias_O, "none", [], "")
    return F.linear(x_NI, weight_OI, bias_O)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
        ctx.save_for_backward(x_NI, weight_OI)
        return matmul(x_NI, weight_OI, bias_O)

    @staticmethod
    def backward(ctx: Any, grad_NO: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x_NI, weight_OI = ctx.saved_tensors
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        return (
            matmul(grad_NO, weight_OI.T) if wants_x else None,
            matmul(grad_NO.T, x_NI.T) if wants_weight else None,
            grad_NO.sum(0) if wants_bias else None,
        )


def linear(x_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
    """The same values and gradients as `F.linear`."""
    if prefers_onednn(x_NI, weight_OI):
        return _Linear.apply(x_NI, weight_OI, bias_O)
    return F.linear(x_NI, weight_OI, bias_O)
