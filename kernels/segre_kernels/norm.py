"""Dropout, the residual sum and the layer norm, which `torch.compile` makes one pass over memory."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_kernels.backend import uses_triton

# A compiled call costs the host more than three plain ones, so it can pay only where memory traffic outweighs that.
_FEWEST_COMPILED = 1 << 23


def add_norm_reference(
    x_ND: Tensor, update_ND: Tensor, weight_D: Tensor, bias_D: Tensor, eps: float, dropout: float
) -> Tensor:
    return F.layer_norm(x_ND + F.dropout(update_ND, dropout), weight_D.shape, weight_D, bias_D, eps)


@cache
def _compiled() -> Callable[..., Tensor]:
    return torch.compile(add_norm_reference)


def add_norm_compiled(
    x_ND: Tensor, update_ND: Tensor, weight_D: Tensor, bias_D: Tensor, eps: float, dropout: float
) -> Tensor:
    """No two packed batches have the same length, so the rows are symbolic from the first call."""
    torch._dynamo.maybe_mark_dynamic(x_ND, 0)
    torch._dynamo.maybe_mark_dynamic(update_ND, 0)
    return _compiled()(x_ND, update_ND, weight_D, bias_D, eps, dropout)


def add_norm(x_ND: Tensor, update_ND: Tensor, weight_D: Tensor, bias_D: Tensor, eps: float, dropout: float) -> Tensor:
    """Search, which runs in inference mode, would not earn back the seconds that compiling takes."""
    large = x_ND.is_cuda and x_ND.numel() >= _FEWEST_COMPILED
    pays = large and not torch.is_inference_mode_enabled() and uses_triton(x_ND.device)
    return (add_norm_compiled if pays else add_norm_reference)(x_ND, update_ND, weight_D, bias_D, eps, dropout)
