"""The Triton kernels of `overlap`. One program takes one text, and keeps all that it needs in registers.

Loops with a run-time bound are `while` loops in every kernel, since the interpreter of triton 3.6 fails on `range`.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from segre_kernels.backend import launch

_TILE = 64
_FEWEST_LANES = 256  # nearly every batch fits, so one compilation serves a run


@triton.jit
def _span(offsets_T: tl.tensor, text: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    start = tl.load(offsets_T + text, text >= 0, 0)
    return start, tl.load(offsets_T + text + 1, text >= 0, 0) - start


@triton.jit
def _matches(
    own_N: tl.tensor,
    index_L: tl.tensor,
    real_L: tl.tensor,
    other_N: tl.tensor,
    grams: tl.tensor,
    ORDER: tl.constexpr,
    TILE: tl.constexpr,
    EARLIER: tl.constexpr,
) -> tl.tensor:
    """How often the n-gram at each `index_L` stands among the other text's first `grams`, or only before itself."""
    count_L = tl.zeros([TILE], tl.int32)
    start = 0
    while start < grams:
        column_M = start + tl.arange(0, TILE)
        equal_LM = real_L[:, None] & (column_M < grams)[None, :]
        if EARLIER:
            equal_LM &= column_M[None, :] < index_L[:, None]
        for shift in tl.static_range(ORDER):
            own_L = tl.load(own_N + index_L + shift, real_L, 0)
            other_M = tl.load(other_N + column_M + shift, column_M < grams, 0)
            equal_LM &= own_L[:, None] == other_M[None, :]
        count_L += tl.sum(equal_LM.to(tl.int32), 1)
        start += TILE
    return count_L


@triton.jit
def overlap_kernel(
    tokens_N: tl.tensor,
    offsets_T: tl.tensor,
    reference_T: tl.tensor,
    draft_T: tl.tensor,
    counts_T4: tl.tensor,
    ORDER: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """An n-gram with r equal ones before it is distinct if r = 0, and a hit if the reference has more than r."""
    text = tl.program_id(0)
    own_at, length = _span(offsets_T, text)
    reference_at, reference_length = _span(offsets_T, tl.load(reference_T + text))
    draft_at, draft_length = _span(offsets_T, tl.load(draft_T + text))
    own_N, grams = tokens_N + own_at, tl.maximum(length - ORDER + 1, 0)
    distinct, hits, new, start = 0, 0, 0, 0
    while start < grams:
        index_L = start + tl.arange(0, TILE)
        real_L = index_L < grams
        earlier_L = _matches(own_N, index_L, real_L, own_N, tl.minimum(grams, start + TILE), ORDER, TILE, True)
        wanted_L = _matches(
            own_N, index_L, real_L, tokens_N + reference_at, reference_length - ORDER + 1, ORDER, TILE, False
        )
        drafted_L = _matches(own_N, index_L, real_L, tokens_N + draft_at, draft_length - ORDER + 1, ORDER, TILE, False)
        first_L, hit_L = real_L & (earlier_L == 0), earlier_L < wanted_L
        distinct += tl.sum(first_L.to(tl.int32))
        hits += tl.sum(hit_L.to(tl.int32))
        new += tl.sum((first_L & hit_L & (drafted_L == 0)).to(tl.int32))
        start += TILE
    tl.store(counts_T4 + 4 * text, grams)
    tl.store(counts_T4 + 4 * text + 1, distinct)
    tl.store(counts_T4 + 4 * text + 2, hits)
    tl.store(counts_T4 + 4 * text + 3, new)


@triton.jit
def edit_distance_kernel(
    tokens_N: tl.tensor, offsets_T: tl.tensor, others_KT: tl.tensor, distance_KT: tl.tensor, LANES: tl.constexpr
) -> None:
    """d[i, j] = min(d[i-1, j] + 1, d[i, j-1] + 1, d[i-1, j-1] + (a_i != b_j)), one anti-diagonal at a time.

    Each lane walks along one row, a step behind the lane before it. So the cell above is that lane's last value, the
    one above and to the left is what was above a step ago, and the table is never stored.
    """
    pair = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    own_at, rows = _span(offsets_T, tl.program_id(0))
    other_at, columns = _span(offsets_T, tl.load(others_KT + pair))
    row_L = tl.arange(0, LANES)
    own_L = tl.load(tokens_N + own_at + row_L, row_L < rows, -1)
    cell_L, corner_L = row_L + 1, row_L
    step = 0
    while step < rows + columns - 1:
        column_L = step - row_L
        inside_L = (column_L >= 0) & (column_L < columns)
        other_L = tl.load(tokens_N + other_at + column_L, inside_L, -1)
        above_L = tl.where(row_L == 0, step + 1, tl.gather(cell_L, tl.maximum(row_L - 1, 0), 0))
        best_L = tl.minimum(tl.minimum(above_L, cell_L) + 1, corner_L + (own_L != other_L).to(tl.int32))
        cell_L, corner_L = tl.where(inside_L, best_L, cell_L), above_L
        step += 1
    tl.store(distance_KT + pair, tl.where(rows == 0, columns, tl.sum(tl.where(row_L == rows - 1, cell_L, 0))))


def overlap(tokens_N: Tensor, offsets_T: Tensor, reference_T: Tensor, draft_T: Tensor, order: int) -> Tensor:
    counts_T4 = tokens_N.new_empty(len(reference_T), 4, dtype=torch.long)
    tensors = (tokens_N, offsets_T, reference_T.contiguous(), draft_T.contiguous(), counts_T4)
    # Left to itself, the assembler spills a few registers to fit more programs on the chip.
    launch(overlap_kernel, (len(reference_T),), *tensors, ORDER=order, TILE=_TILE, num_warps=8, maxnreg=255)
    return counts_T4.T


def edit_distance(tokens_N: Tensor, offsets_T: Tensor, longest: int, others_KT: Tensor) -> Tensor:
    distance_KT = tokens_N.new_empty(others_KT.shape, dtype=torch.long)
    lanes = triton.next_power_of_2(max(longest, _FEWEST_LANES))
    grid = (others_KT.shape[1], len(others_KT))
    launch(edit_distance_kernel, grid, tokens_N, offsets_T, others_KT.contiguous(), distance_KT, LANES=lanes)
    return distance_KT
