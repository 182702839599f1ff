"""The Triton kernels of `norm`. The backward pass draws the dropout mask again from its seed, so none is stored."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from segre_kernels.backend import launch

_TILE = 2048  # the elements that a program holds at a time
_MOST_PROGRAMS = 1024  # of the backward pass, each of which leaves a partial gradient of the weight and the bias


@triton.jit
def _kept(seed_1: tl.tensor, row_R: tl.tensor, DROPOUT: tl.constexpr, PADDED: tl.constexpr) -> tl.tensor:
    """0 for a dropped element, and else the factor that makes up for those. Each counter gives four numbers."""
    counter_RD = row_R[:, None] * (PADDED // 4) + tl.arange(0, PADDED // 4)[None, :]
    a_RD, b_RD, c_RD, d_RD = tl.rand4x(tl.load(seed_1), counter_RD)
    uniform_RD = tl.interleave(tl.interleave(a_RD, b_RD), tl.interleave(c_RD, d_RD))
    return tl.where(uniform_RD < DROPOUT, 0.0, 1.0 / (1.0 - DROPOUT))


@triton.jit(do_not_specialize=["rows"])
def add_norm_kernel(
    x_ND: tl.tensor,
    update_ND: tl.tensor,
    weight_D: tl.tensor,
    bias_D: tl.tensor,
    seed_1: tl.tensor,
    out_ND: tl.tensor,
    normal_ND: tl.tensor,
    scale_N: tl.tensor,
    rows: tl.tensor,
    EPS: tl.constexpr,
    KEEP: tl.constexpr,
    DROPOUT: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """With KEEP, it also stores the normalised sum and what it was multiplied by."""
    row_R, lane_D = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)
    at_RD = row_R[:, None].to(tl.int64) * WIDTH + lane_D[None, :]
    real_RD = (row_R < rows)[:, None] & (lane_D < WIDTH)[None, :]
    sum_RD = tl.load(update_ND + at_RD, real_RD, 0.0).to(tl.float32)
    if DROPOUT > 0:
        sum_RD *= _kept(seed_1, row_R, DROPOUT, PADDED)
    sum_RD += tl.load(x_ND + at_RD, real_RD, 0.0).to(tl.float32)
    centred_RD = tl.where(real_RD, sum_RD - tl.sum(sum_RD, 1)[:, None] / WIDTH, 0.0)
    scale_R = tl.rsqrt(tl.sum(centred_RD * centred_RD, 1) / WIDTH + EPS)
    normal_RD = centred_RD * scale_R[:, None]
    factor_D = tl.load(weight_D + lane_D, lane_D < WIDTH, 0.0).to(tl.float32)
    shift_D = tl.load(bias_D + lane_D, lane_D < WIDTH, 0.0).to(tl.float32)
    tl.store(out_ND + at_RD, normal_RD * factor_D[None, :] + shift_D[None, :], real_RD)
    if KEEP:
        tl.store(normal_ND + at_RD, normal_RD, real_RD)
        tl.store(scale_N + row_R, scale_R, row_R < rows)


@triton.jit(do_not_specialize=["rows"])
def add_norm_gradient_kernel(
    grad_ND: tl.tensor,
    normal_ND: tl.tensor,
    scale_N: tl.tensor,
    weight_D: tl.tensor,
    seed_1: tl.tensor,
    of_x_ND: tl.tensor,
    of_update_ND: tl.tensor,
    partial_P2D: tl.tensor,
    rows: tl.tensor,
    DROPOUT: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """With g the gradient of the normalised sum n, that of the sum is scale * (g - mean(g) - n * mean(g n))."""
    lane_D, first = tl.arange(0, PADDED), tl.program_id(0) * ROWS
    factor_D = tl.load(weight_D + lane_D, lane_D < WIDTH, 0.0).to(tl.float32)
    of_weight_RD, of_bias_RD = tl.zeros([ROWS, PADDED], tl.float32), tl.zeros([ROWS, PADDED], tl.float32)
    while first < rows:
        row_R = first + tl.arange(0, ROWS)
        at_RD = row_R[:, None].to(tl.int64) * WIDTH + lane_D[None, :]
        real_RD = (row_R < rows)[:, None] & (lane_D < WIDTH)[None, :]
        grad_RD = tl.load(grad_ND + at_RD, real_RD, 0.0).to(tl.float32)
        normal_RD = tl.load(normal_ND + at_RD, real_RD, 0.0).to(tl.float32)
        of_weight_RD += grad_RD * normal_RD
        of_bias_RD += grad_RD
        g_RD = grad_RD * factor_D[None, :]
        means_RD = (tl.sum(g_RD, 1)[:, None] + normal_RD * tl.sum(g_RD * normal_RD, 1)[:, None]) / WIDTH
        of_sum_RD = (g_RD - means_RD) * tl.load(scale_N + row_R, row_R < rows, 0.0)[:, None]
        tl.store(of_x_ND + at_RD, of_sum_RD, real_RD)
        if DROPOUT > 0:
            of_sum_RD *= _kept(seed_1, row_R, DROPOUT, PADDED)
        tl.store(of_update_ND + at_RD, of_sum_RD, real_RD)
        first += tl.num_programs(0) * ROWS
    own_D = partial_P2D + tl.program_id(0) * 2 * WIDTH + lane_D
    tl.store(own_D, tl.sum(of_weight_RD, 0), lane_D < WIDTH)
    tl.store(own_D + WIDTH, tl.sum(of_bias_RD, 0), lane_D < WIDTH)


def _constants(width: int, dropout: float) -> dict[str, Any]:
    padded = max(16, triton.next_power_of_2(width))
    return {"DROPOUT": dropout, "WIDTH": width, "PADDED": padded, "ROWS": max(1, _TILE // padded), "num_warps": 8}


class AddNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x_ND: Tensor, update_ND: Tensor, weight_D: Tensor, bias_D: Tensor, eps: float, dropout: float
    ) -> Tensor:
        (rows, width), keep = x_ND.shape, any(ctx.needs_input_grad)
        ctx.constants, ctx.x_dtype = _constants(width, dropout), x_ND.dtype
        out_ND = update_ND.new_empty(rows, width)
        # From torch's generator and on the device, so that a graph draws anew at each replay.
        seed_1 = torch.randint(1 << 62, (1,), device=x_ND.device) if dropout else out_ND
        kept = (torch.empty_like(out_ND), x_ND.new_empty(rows, dtype=torch.float32)) if keep else (out_ND, out_ND)
        inputs = [x.contiguous() for x in (x_ND, update_ND, weight_D, bias_D)]
        grid = (triton.cdiv(rows, ctx.constants["ROWS"]),)
        launch(add_norm_kernel, grid, *inputs, seed_1, out_ND, *kept, rows, EPS=eps, KEEP=keep, **ctx.constants)
        ctx.save_for_backward(*kept, inputs[2], seed_1 if dropout else kept[1])
        return out_ND

    @staticmethod
    def backward(ctx: Any, grad_ND: Tensor) -> tuple[Tensor | None, ...]:
        (rows, width), saved = grad_ND.shape, ctx.saved_tensors
        programs = min(triton.cdiv(rows, 2 * ctx.constants["ROWS"]), _MOST_PROGRAMS)
        of_x_ND, of_update_ND = grad_ND.new_empty(rows, width, dtype=ctx.x_dtype), torch.empty_like(saved[0])
        partial_P2D = grad_ND.new_empty(programs, 2, width, dtype=torch.float32)
        outputs = (of_x_ND, of_update_ND, partial_P2D)
        launch(add_norm_gradient_kernel, (programs,), grad_ND.contiguous(), *saved, *outputs, rows, **ctx.constants)
        return of_x_ND, of_update_ND, *partial_P2D.sum(0), None, None
