"""The Triton kernels of `logprobs`. Each reads a chunk of logits once, and makes no fp32 copy of it."""

import triton
import triton.language as tl
from torch import Tensor

from segre_kernels.backend import launch

_BLOCK = 1024


@triton.jit
def fold_kernel(
    z_NC: tl.tensor,
    column_N: tl.tensor,
    target_N: tl.tensor,
    total_N: tl.tensor,
    norm_N: tl.tensor,
    columns: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """The logsumexp so far enters the running one as one more logit."""
    row = tl.program_id(0).to(tl.int64)
    z_C, column = z_NC + row * columns, tl.load(column_N + row)
    top, mass, total = tl.load(norm_N + row), 1.0, tl.load(total_N + row)
    target = tl.load(target_N + row) + tl.load(z_C + column, (column >= 0) & (column < columns), 0.0).to(tl.float32)
    start = 0
    while start < columns:
        index_B = start + tl.arange(0, BLOCK)
        z_B = tl.load(z_C + index_B, index_B < columns, 0.0).to(tl.float32)
        total += tl.sum(z_B)
        z_B = tl.where(index_B < columns, z_B, float("-inf"))
        new_top = tl.maximum(top, tl.max(z_B))
        mass = mass * tl.exp(top - new_top) + tl.sum(tl.exp(z_B - new_top))
        top = new_top
        start += BLOCK
    tl.debug_barrier()  # every warp has read the three sums before one of them overwrites them
    tl.store(target_N + row, target)
    tl.store(total_N + row, total)
    tl.store(norm_N + row, top + tl.log(mass))


@triton.jit
def gradient_kernel(
    z_NC: tl.tensor,
    column_N: tl.tensor,
    norm_N: tl.tensor,
    of_p_N: tl.tensor,
    of_target_N: tl.tensor,
    uniform_N: tl.tensor,
    columns: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    index_B = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at_B = z_NC + row * columns + index_B
    z_B = tl.load(at_B, index_B < columns, float("-inf")).to(tl.float32)
    grad_B = tl.exp(z_B - tl.load(norm_N + row)) * tl.load(of_p_N + row) + tl.load(uniform_N + row)
    grad_B += tl.where(index_B == tl.load(column_N + row), tl.load(of_target_N + row), 0.0)
    tl.store(at_B, grad_B, index_B < columns)


def fold(z_NC: Tensor, column_N: Tensor, target_N: Tensor, total_N: Tensor, norm_N: Tensor) -> None:
    rows, columns = z_NC.shape
    launch(fold_kernel, (rows,), z_NC.contiguous(), column_N, target_N, total_N, norm_N, columns, BLOCK=_BLOCK)


def gradient(
    z_NC: Tensor, column_N: Tensor, norm_N: Tensor, of_p_N: Tensor, of_target_N: Tensor, uniform_N: Tensor
) -> Tensor:
    rows, columns = z_NC.shape
    tensors = [x.contiguous() for x in (z_NC, column_N, norm_N, of_p_N, of_target_N, uniform_N)]
    launch(gradient_kernel, (rows, triton.cdiv(columns, _BLOCK)), *tensors, columns, BLOCK=_BLOCK)
    return tensors[0]
