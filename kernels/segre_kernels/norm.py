"""Dropout, the residual sum and the layer norm, in one pass over memory."""

import torch.nn.functional as F
from torch import Tensor

from segre_kernels.backend import uses_triton

_WIDEST = 4096  # a row stays in registers


def add_norm_reference(
    x_ND: Tensor, update_ND: Tensor, weight_D: Tensor, bias_D: Tensor, eps: float, dropout: float
) -> Tensor:
    return F.layer_norm(x_ND + F.dropout(update_ND, dropout), weight_D.shape, weight_D, bias_D, eps)


def add_norm(x_ND: Tensor, update_ND: Tensor, weight_D: Tensor, bias_D: Tensor, eps: float, dropout: float) -> Tensor:
    """The fused kernel computes in fp32 and returns the update's type, which is the one that the next matmul reads."""
    if len(weight_D) <= _WIDEST and uses_triton(x_ND.device, "norm"):
        from segre_kernels.norm_triton import AddNorm

        return AddNorm.apply(x_ND, update_ND, weight_D, bias_D, eps, dropout)
    return add_norm_reference(x_ND, update_ND, weight_D, bias_D, eps, dropout)
