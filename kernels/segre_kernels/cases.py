"""Each kernel on random inputs, beside its reference on the same device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from segre_kernels.attention import BiasedAttention, Segments, packed_attention
from segre_kernels.backend import Kernel, references
from segre_kernels.logprobs import token_logprobs
from segre_kernels.norm import add_norm
from segre_kernels.overlap import Texts, edit_distance, overlap
from segre_kernels.search import beam_attention, span_attention

_HEAD_WIDTH = 64
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 2e-2}


class Load(NamedTuple):
    documents: int
    texts: int  # for each document
    source: int
    length: int
    heads: int
    vocabulary: int


PAPERS_BATCH, SMALL_BATCH = Load(16, 16, 1024, 80, 16, 50264), Load(2, 3, 70, 9, 2, 1100)


@dataclass(frozen=True)
class Case:
    name: str
    kernel: Kernel
    function: Callable[..., Sequence[Tensor]]
    inputs: Sequence[Tensor] = ()  # the floating ones; without any, the results are exact integers

    def run(self) -> Sequence[Tensor]:
        return self.function(*self.inputs)

    @property
    def tolerance(self) -> float:
        return max((TOLERANCES[x.dtype] for x in self.inputs), default=0.0)

    def error(self) -> float:
        """The largest relative error among its results, against the reference in fp32. It may be NaN."""
        found = self.run()
        with references():
            wanted = self.function(*(x.float() for x in self.inputs))
        return relative_error(found, wanted)


def relative_error(found: Sequence[Tensor], wanted: Sequence[Tensor]) -> float:
    pairs = zip(found, wanted, strict=True)
    return torch.stack([(a.float() - b).norm() / b.float().norm().clamp(min=1) for a, b in pairs]).max().item()


def _with_gradients(function: Callable[..., Tensor], direction: Tensor) -> Callable[..., Sequence[Tensor]]:
    def both_passes(*inputs: Tensor) -> Sequence[Tensor]:
        leaves = [x.detach().requires_grad_() for x in inputs]
        result = function(*leaves)
        return [result.detach(), *torch.autograd.grad(result, leaves, direction.to(result))]

    return both_passes


def cases(load: Load, device: torch.device, dtype: torch.dtype) -> Iterator[Case]:
    documents, beams, source, length, heads, vocabulary = load
    texts, width = documents * beams, heads * _HEAD_WIDTH
    rng, generator = np.random.default_rng(0), torch.Generator().manual_seed(0)

    def normal(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
        return torch.randn(shape, generator=generator).to(device, dtype)

    def integers(limit: int, *shape: int) -> Tensor:
        return torch.randint(limit, shape, generator=generator).to(device)

    words = Texts.of([rng.integers(length, size=rng.integers(2 * length)) for _ in range(texts)], device)
    others_2T = integers(texts + 1, 2, texts) - 1
    yield Case("edit distance", "overlap", lambda: [edit_distance(words, others_2T)])
    yield Case("n-gram overlap", "overlap", lambda: overlap(words, others_2T[0], others_2T[1]))

    tokens = texts * length
    queries_NHE, memory = normal(tokens, heads, _HEAD_WIDTH), list(normal(2, documents * source, heads, _HEAD_WIDTH))
    direction_NHE = normal(*queries_NHE.shape)
    across = Segments([beams * length] * documents, [source] * documents)
    own = Segments([length] * texts, [length] * texts, causal=True)
    attend_across = _with_gradients(lambda q, k, v: packed_attention(q, k, v, across), direction_NHE)
    attend_own = _with_gradients(lambda q, k, v: packed_attention(q, k, v, own), direction_NHE)
    yield Case("packed cross-attention", "attention", attend_across, [queries_NHE, *memory])
    yield Case("packed causal attention", "attention", attend_own, list(normal(3, *queries_NHE.shape)))

    lengths, bias_HR = [length + 1, length - 1] * (texts // 2), normal(heads, 9)
    biased = _with_gradients(lambda q, k, v, bias: BiasedAttention(bias, lengths, False)(q, k, v, 0.0), direction_NHE)
    yield Case("attention with a bias", "biased attention", biased, [*normal(3, *queries_NHE.shape), bias_HR])

    bias_V, targets_N = normal(vocabulary), integers(vocabulary, tokens)
    scores = _with_gradients(lambda h, w: torch.stack(token_logprobs(h, w, bias_V, targets_N)), normal(2, tokens))
    yield Case(
        "output layer", "output layer", scores, [queries_NHE.flatten(1), normal(vocabulary, width) * width**-0.5]
    )

    x_ND, (weight_D, bias_D) = normal(tokens, width, dtype=torch.float32), normal(2, width, dtype=torch.float32)
    norm = _with_gradients(lambda x, update, w, b: add_norm(x, update, w, b, 1e-5, 0.0), direction_NHE.flatten(1))
    yield Case("residual and norm", "norm", norm, [x_ND, queries_NHE.flatten(1), weight_D.clone(), bias_D.clone()])

    step = list(normal(3, texts, heads, _HEAD_WIDTH))
    ancestors_NT = (integers(beams, texts, length) + torch.arange(texts, device=device)[:, None] // beams * beams).int()
    position_1 = torch.tensor([length - 1], device=device)
    yield Case(
        "search: self-attention",
        "search",
        lambda q, k, v, cache: [beam_attention(q, k, v, cache, ancestors_NT, position_1)],
        [*step, normal(2, length, texts, heads, _HEAD_WIDTH)],
    )
    yield Case(
        "search: with a bias",
        "search",
        lambda q, k, v, cache, bias: [beam_attention(q, k, v, cache, ancestors_NT, position_1, bias)],
        [*step, normal(2, length, texts, heads, _HEAD_WIDTH), bias_HR],
    )
    spans_B4 = torch.tensor([[at * beams, beams, at * source, source - at] for at in range(documents)], device=device)
    yield Case(
        "search: cross-attention",
        "search",
        lambda q, k, v: [span_attention(q, k, v, spans_B4, beams)],
        [step[0], *memory],
    )
