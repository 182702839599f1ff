"""The output layer and log-softmax in one step, so that the N x V logits are never held whole.

With z = h W^T + b and p = softmax(z), the outputs for a token with target y are

    target = z_y - logsumexp(z)            d target / dz = onehot(y) - p
    mean   = mean(z) - logsumexp(z)        d mean / dz   = 1 / V - p

Both passes walk the vocabulary in chunks, and the backward pass computes each chunk of logits again. Gradients cannot
be formed in the forward pass, because minimum-risk weights are known only once every candidate has its score.
Chunking the vocabulary rather than the tokens writes each row of W's gradient once.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from segre_kernels.backend import uses_triton
from segre_kernels.linear import compute_dtype, matmul

# Logits held at a time: about a cache's worth on a CPU, and enough to fill a GPU.
_CHUNK_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 26}


def token_logprobs_reference(h_ND: Tensor, w_VD: Tensor, b_V: Tensor, targets_N: Tensor) -> tuple[Tensor, Tensor]:
    logp_NV = (h_ND @ w_VD.T + b_V).log_softmax(-1)
    return logp_NV.gather(1, targets_N[:, None])[:, 0], logp_NV.mean(-1)


def token_logprobs(
    h_ND: Tensor, w_VD: Tensor, b_V: Tensor, targets_N: Tensor, chunk: int | None = None
) -> tuple[Tensor, Tensor]:
    """Each target's log-probability and the mean one over the vocabulary, in fp32. The bias is a constant."""
    chunk = chunk or max(1024, _CHUNK_ELEMENTS[h_ND.device.type] // len(h_ND) // 256 * 256)
    return _TokenLogprobs.apply(h_ND.to(compute_dtype(h_ND)), w_VD, b_V, targets_N, chunk)


def _chunks(h_ND: Tensor, w_VD: Tensor, b_V: Tensor, chunk: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For each chunk: its rows of W, their values, and its logits."""
    for start in range(0, len(w_VD), chunk):
        rows = slice(start, start + chunk)
        w_CD = w_VD[rows].to(h_ND.dtype)
        yield rows, w_CD, matmul(h_ND, w_CD, b_V[rows].to(h_ND.dtype))


def _nearest(column_N: Tensor, z_NC: Tensor) -> tuple[Tensor, Tensor]:
    """The chunk's nearest column to each target, and whether that is the target."""
    nearest_N1 = column_N[:, None].clamp(0, z_NC.shape[1] - 1)
    return nearest_N1, nearest_N1 == column_N[:, None]


def _fold(z_NC: Tensor, column_N: Tensor, target_N: Tensor, total_N: Tensor, norm_N: Tensor) -> None:
    """Adds a chunk to the target's logit, the sum of logits and their logsumexp. It may overwrite the chunk."""
    z_NC, (nearest_N1, inside_N1) = z_NC.float(), _nearest(column_N, z_NC)
    target_N += (z_NC.gather(1, nearest_N1) * inside_N1)[:, 0]
    total_N += z_NC.sum(1)
    top_N = z_NC.amax(1)
    norm_N.copy_(torch.logaddexp(norm_N, z_NC.sub_(top_N[:, None]).exp_().sum(1).log() + top_N))


def _gradient(
    z_NC: Tensor, column_N: Tensor, norm_N: Tensor, of_p_N: Tensor, of_target_N: Tensor, uniform_N: Tensor
) -> Tensor:
    """of_p * p + uniform + of_target * onehot(y), in the chunk's type. It may overwrite the chunk."""
    nearest_N1, inside_N1 = _nearest(column_N, z_NC)
    grad_NC = z_NC.float().sub_(norm_N[:, None]).exp_().mul_(of_p_N[:, None]).add_(uniform_N[:, None])
    return grad_NC.scatter_add_(1, nearest_N1, of_target_N[:, None] * inside_N1).to(z_NC.dtype)


def _passes(device: torch.device) -> tuple[Callable[..., None], Callable[..., Tensor]]:
    if uses_triton(device, "output layer"):
        from segre_kernels import logprobs_triton

        return logprobs_triton.fold, logprobs_triton.gradient
    return _fold, _gradient


class _TokenLogprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, h_ND: Tensor, w_VD: Tensor, b_V: Tensor, targets_N: Tensor, chunk: int
    ) -> tuple[Tensor, Tensor]:
        fold, ctx.gradient = _passes(h_ND.device)
        target_N, total_N, norm_N = (h_ND.new_full((len(h_ND),), x, dtype=torch.float32) for x in (0, 0, -torch.inf))
        for rows, _, z_NC in _chunks(h_ND, w_VD, b_V, chunk):
            fold(z_NC, targets_N - rows.start, target_N, total_N, norm_N)
        ctx.save_for_backward(h_ND, w_VD, b_V, targets_N, norm_N)
        ctx.chunk = chunk
        return target_N - norm_N, total_N / len(w_VD) - norm_N

    @staticmethod
    def backward(ctx: Any, grad_target_N: Tensor, grad_mean_N: Tensor) -> tuple[Tensor | None, ...]:
        h_ND, w_VD, b_V, targets_N, norm_N = ctx.saved_tensors
        grad_h_ND = torch.zeros_like(h_ND, dtype=torch.float32)
        grad_w_VD = torch.empty_like(w_VD) if ctx.needs_input_grad[1] else None
        factors = (-(grad_target_N + grad_mean_N), grad_target_N, grad_mean_N / len(w_VD))
        for rows, w_CD, z_NC in _chunks(h_ND, w_VD, b_V, ctx.chunk):
            grad_z_NC = ctx.gradient(z_NC, targets_N - rows.start, norm_N, *factors)
            grad_h_ND += matmul(grad_z_NC, w_CD.T)
            if grad_w_VD is not None:
                grad_w_VD[rows] = matmul(grad_z_NC.T, h_ND.T)
        return grad_h_ND.to(h_ND.dtype), grad_w_VD, None, None, None
