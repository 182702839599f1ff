"""The Triton kernels of `search`.

Both walk their keys in blocks with a running softmax in fp32: when the top score rises by d, the mass and the output
so far shrink by exp(-d). So no score reaches memory.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from segre_kernels.backend import INTERPRETED, launch

_SMALLEST_DOT = 16  # also the queries of one program, which is all beams of a document at the paper's width


@triton.jit
def beam_attention_kernel(
    q_NHE: tl.tensor,
    k_NHE: tl.tensor,
    v_NHE: tl.tensor,
    keys_TNHE: tl.tensor,
    values_TNHE: tl.tensor,
    ancestors_NT: tl.tensor,
    position_1: tl.tensor,
    bias_HR: tl.tensor,
    out_NHE: tl.tensor,
    steps: tl.tensor,
    REACH: tl.constexpr,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One head of one beam. It writes only this step's slot and reads only earlier ones, so programs cannot race."""
    beam, beams = tl.program_id(0).to(tl.int64), tl.num_programs(0).to(tl.int64)
    head, heads = tl.program_id(1), tl.num_programs(1)
    lane_E = tl.arange(0, PADDED)
    real_E, now = lane_E < WIDTH, tl.load(position_1)
    own_E = (beam * heads + head) * WIDTH + lane_E
    q_E = tl.load(q_NHE + own_E, real_E, 0.0).to(tl.float32) * WIDTH**-0.5
    k_E, v_E = tl.load(k_NHE + own_E, real_E, 0.0), tl.load(v_NHE + own_E, real_E, 0.0)
    tl.store(keys_TNHE + now * beams * heads * WIDTH + own_E, k_E, real_E)
    tl.store(values_TNHE + now * beams * heads * WIDTH + own_E, v_E, real_E)

    top, mass, out_E = tl.sum(q_E * k_E.to(tl.float32)), 1.0, v_E.to(tl.float32)
    own_bias = bias_HR + head * (2 * REACH + 1) + REACH
    if REACH > 0:
        top += tl.load(own_bias).to(tl.float32)
    start = 0
    while start < now:
        step_T = start + tl.arange(0, BLOCK)
        row_T = step_T * beams + tl.load(ancestors_NT + beam * steps + step_T, step_T < now, 0)
        at_TE = (row_T[:, None] * heads + head) * WIDTH + lane_E[None, :]
        real_TE = (step_T < now)[:, None] & real_E[None, :]
        k_TE = tl.load(keys_TNHE + at_TE, real_TE, 0.0).to(tl.float32)
        v_TE = tl.load(values_TNHE + at_TE, real_TE, 0.0).to(tl.float32)
        score_T = tl.where(step_T < now, tl.sum(k_TE * q_E[None, :], 1), float("-inf"))
        if REACH > 0:
            score_T += tl.load(own_bias + tl.maximum(step_T - now, -REACH), step_T < now, 0.0).to(tl.float32)
        new_top = tl.maximum(top, tl.max(score_T))
        weight_T, shrink = tl.exp(score_T - new_top), tl.exp(top - new_top)
        mass = mass * shrink + tl.sum(weight_T)
        out_E = out_E * shrink + tl.sum(weight_T[:, None] * v_TE, 0)
        top = new_top
        start += BLOCK
    tl.store(out_NHE + own_E, out_E / mass, real_E)


@triton.jit
def span_attention_kernel(
    q_NHE: tl.tensor,
    k_MHE: tl.tensor,
    v_MHE: tl.tensor,
    spans_B4: tl.tensor,
    out_NHE: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    QUERIES: tl.constexpr,
    BLOCK: tl.constexpr,
    OPERAND: tl.constexpr,
) -> None:
    """One head of one block of a document's queries, which share a single read of its keys and values."""
    span_4, head, heads = spans_B4 + 4 * tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    queries, key_at, keys = tl.load(span_4 + 1), tl.load(span_4 + 2), tl.load(span_4 + 3)
    lane_E, query_Q = tl.arange(0, PADDED), tl.program_id(2) * QUERIES + tl.arange(0, QUERIES)
    own_QE = ((tl.load(span_4) + query_Q[:, None]) * heads + head) * WIDTH + lane_E[None, :]
    real_QE = (query_Q < queries)[:, None] & (lane_E < WIDTH)[None, :]
    q_QE = tl.load(q_NHE + own_QE, real_QE, 0.0).to(OPERAND)
    k_ME, v_ME = k_MHE + (key_at * heads + head) * WIDTH, v_MHE + (key_at * heads + head) * WIDTH

    top_Q, mass_Q = tl.full([QUERIES], float("-inf"), tl.float32), tl.zeros([QUERIES], tl.float32)
    out_QE = tl.zeros([QUERIES, PADDED], tl.float32)
    start = 0
    while start < keys:
        key_S = start + tl.arange(0, BLOCK)
        at_SE = key_S[:, None] * heads * WIDTH + lane_E[None, :]
        real_SE = (key_S < keys)[:, None] & (lane_E < WIDTH)[None, :]
        k_SE = tl.load(k_ME + at_SE, real_SE, 0.0).to(OPERAND)
        v_SE = tl.load(v_ME + at_SE, real_SE, 0.0).to(OPERAND)
        # Without "ieee", fp32 operands would be rounded to 10 bits.
        score_QS = tl.dot(q_QE, tl.trans(k_SE), input_precision="ieee") * WIDTH**-0.5
        score_QS = tl.where((key_S < keys)[None, :], score_QS, float("-inf"))
        new_top_Q = tl.maximum(top_Q, tl.max(score_QS, 1))
        weight_QS, shrink_Q = tl.exp(score_QS - new_top_Q[:, None]), tl.exp(top_Q - new_top_Q)
        mass_Q = mass_Q * shrink_Q + tl.sum(weight_QS, 1)
        out_QE = tl.dot(weight_QS.to(OPERAND), v_SE, out_QE * shrink_Q[:, None], input_precision="ieee")
        top_Q = new_top_Q
        start += BLOCK
    tl.store(out_NHE + own_QE, out_QE / tl.where(keys > 0, mass_Q, 1.0)[:, None], real_QE)


def _widths(q_NHE: Tensor) -> dict[str, int]:
    return {"WIDTH": q_NHE.shape[2], "PADDED": max(_SMALLEST_DOT, triton.next_power_of_2(q_NHE.shape[2]))}


def beam_attention(
    q_NHE: Tensor,
    k_NHE: Tensor,
    v_NHE: Tensor,
    cache_2TNHE: Tensor,
    ancestors_NT: Tensor,
    position_1: Tensor,
    bias_HR: Tensor | None = None,
) -> Tensor:
    if not cache_2TNHE.is_contiguous():
        raise ValueError("The cache is written in place, so it must be contiguous.")
    out_NHE = q_NHE.new_empty(q_NHE.shape)
    inputs = [x.contiguous() for x in (q_NHE, k_NHE, v_NHE, *cache_2TNHE, ancestors_NT, position_1)]
    bias, reach = (out_NHE, 0) if bias_HR is None else (bias_HR.contiguous(), bias_HR.shape[1] // 2)
    constants = {"REACH": reach, **_widths(q_NHE), "BLOCK": 16 if reach else 32}  # the bias takes registers
    launch(beam_attention_kernel, q_NHE.shape[:2], *inputs, bias, out_NHE, ancestors_NT.shape[1], **constants)
    return out_NHE


def span_attention(q_NHE: Tensor, k_MHE: Tensor, v_MHE: Tensor, spans_B4: Tensor, most_queries: int) -> Tensor:
    out_NHE = q_NHE.new_empty(q_NHE.shape)
    # The interpreter has no arithmetic in bf16.
    bfloat16 = tl.float32 if INTERPRETED else tl.bfloat16
    operand = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: bfloat16}[q_NHE.dtype]
    launch(
        span_attention_kernel,
        (len(spans_B4), q_NHE.shape[1], triton.cdiv(most_queries, _SMALLEST_DOT)),
        *(x.contiguous() for x in (q_NHE, k_MHE, v_MHE, spans_B4.long())),
        out_NHE,
        **_widths(q_NHE),
        QUERIES=_SMALLEST_DOT,
        BLOCK=128 // q_NHE.element_size(),
        OPERAND=operand,
    )
    return out_NHE
