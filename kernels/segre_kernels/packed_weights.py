"""Linear layers for decoding, with their weights in the layout that the device reads fastest.

A decoding step has few rows, so on a CPU its time goes into reading weights, and fewer bytes are faster.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from segre_kernels.backend import has_operators
from segre_kernels.linear import FEWEST_WEIGHTS, has_native_bfloat16, has_onednn, prefers_onednn

Matmul = Callable[[Tensor], Tensor]

_ROWS_HINT = 16  # oneDNN picks a weight layout for a number of rows; this one also serves thousands well
# Without VNNI, a processor adds two byte products in 16 bits, and 2 * 255 * 64 is the most that cannot overflow.
_LARGEST_WEIGHT = 64
_LARGEST_INPUT = 127
_TINY = 1e-20  # in place of a divisor of 0
_POINTWISE = ([1, 1], [0, 0], [1, 1], 1)  # a convolution's stride, padding, dilation and groups


def packed(weight_OI: Tensor, bias_O: Tensor, many_rows: bool = False) -> Matmul:
    """x -> x @ weight.T + bias, with no value rounded. An encoder's x has `many_rows`."""
    dtype, device = weight_OI.dtype, weight_OI.device
    pays = has_onednn(device) and weight_OI.numel() >= FEWEST_WEIGHTS
    if many_rows and dtype == torch.float32:
        pays = prefers_onednn(weight_OI, weight_OI)
    if pays and dtype == torch.float32 and not many_rows and fits_float16(weight_OI):
        # As in BART's published checkpoints. FBGEMM stores them in half the bytes, and still computes in fp32.
        halved = torch.ops.quantized.linear_prepack_fp16(weight_OI, bias_O)
        return lambda x_NI: torch.ops.quantized.linear_dynamic_fp16.default(x_NI, halved)
    if pays and (dtype == torch.float32 or (dtype == torch.bfloat16 and has_native_bfloat16(device))):
        blocked = torch.ops.mkldnn._reorder_linear_weight(weight_OI, _ROWS_HINT)
        return lambda x_NI: torch.ops.mkldnn._linear_pointwise.default(x_NI, blocked, bias_O, "none", [], "")
    return lambda x_NI: F.linear(x_NI, weight_OI, bias_O)


def fits_float16(weight_OI: Tensor) -> bool:
    has_halves = has_operators("quantized", "linear_prepack_fp16", "linear_dynamic_fp16")
    if not has_halves or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return False
    return all(torch.equal(rows, rows.half().float()) for rows in weight_OI.split(256))


def quantized(weight_OI: Tensor, bias_O: Tensor, typical_I: Tensor | None = None) -> Matmul:
    """The same from fp32 to fp32 through bytes, where `has_int8`.

    Each row of the weight and of x has a step of its own, so a text does not depend on the rest of its batch. Where a
    few inputs dwarf the others, their `typical_I` sizes move from x into the weight (Xiao et al. 2023, SmoothQuant).
    The matmul runs as a 1x1 convolution, because with AVX2 only those keep their weights packed.
    """
    if typical_I is not None:
        typical_I = typical_I.clamp(min=_TINY)
        balanced = quantized(weight_OI * typical_I, bias_O)
        return lambda x_NI: balanced(x_NI / typical_I)
    outputs, inputs = weight_OI.shape
    step_O = weight_OI.abs().amax(1).clamp(min=_TINY) / _LARGEST_WEIGHT
    bytes_OI, scale_O = (weight_OI / step_O[:, None]).round_().to(torch.int8), step_O / _LARGEST_INPUT
    shape = [1, inputs, 1, _ROWS_HINT]
    blocked = torch.ops.onednn.qconv_prepack(bytes_OI[:, :, None, None], scale_O, 1.0, 0, *_POINTWISE, shape)
    # x gains 128 to be unsigned, and a half to be rounded. The convolution's own bias takes the 128 out again.
    shift, unshift_O = torch.tensor(128.5), -128 * bytes_OI.sum(1) * scale_O
    weight = (blocked, scale_O, torch.zeros(outputs, dtype=torch.int32), unshift_O)
    settings: tuple[object, ...] = (1.0, 0, *weight, *_POINTWISE, 1.0, 0, torch.float32, "none", [], "")

    def matmul(x_NI: Tensor) -> Tensor:
        """A row of zeros gets arbitrary bytes, and its `top_N1` of 0 then cancels them."""
        top_N1, rows = x_NI.abs().amax(1, True), x_NI.shape[0]
        bytes_NI = torch.addcdiv(shift, x_NI, top_N1, value=_LARGEST_INPUT).int().byte()  # faster than one cast
        bytes_1I1N = bytes_NI.view(1, 1, rows, inputs).permute(0, 3, 1, 2)
        y_NO = torch.ops.onednn.qconv_pointwise.default(bytes_1I1N, *settings).view(outputs, rows).T
        return torch.addcmul(bias_O, y_NO, top_N1, out=y_NO)

    return matmul
