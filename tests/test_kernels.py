from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import BartConfig

from conftest import CPU
from oracles.plain_loops import counts_by_counter, distances_by_rapidfuzz
from segre_dist.model.backbones import architecture_of
from segre_dist.model.layers import describe_kernels
from segre_kernels.attention import (
    Segments,
    ancestry_attention,
    packed_attention,
    shared_attention,
    torch_flash_attention,
)
from segre_kernels.backend import references, why_not_triton
from segre_kernels.linear import has_onednn, linear
from segre_kernels.logprobs import token_logprobs, token_logprobs_reference
from segre_kernels.overlap import Texts, edit_distance, overlap
from segre_kernels.packed_weights import packed, quantized


def leaves(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same_values_and_gradients(ours, reference, inputs, tolerance=2e-5):
    doubles = [x.detach().double().requires_grad_() for x in inputs]
    found, wanted = ours(*inputs), reference(*doubles)
    direction = torch.randn_like(wanted)
    pairs = zip(
        torch.autograd.grad(found, inputs, direction.float()),
        torch.autograd.grad(wanted, doubles, direction),
        strict=True,
    )
    for a, b in [(found, wanted), *pairs]:
        assert (a.double() - b).norm() <= tolerance * max(b.norm(), 1.0)


@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 70))
def test_linear(rows, inputs, outputs):
    """Through oneDNN also where that would not pay."""
    with patch("segre_kernels.linear.prefers_onednn", return_value=has_onednn(CPU)):
        assert_same_values_and_gradients(linear, F.linear, leaves((rows, inputs), (outputs, inputs), (outputs,)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("rows", [1, 5, 300])
@pytest.mark.parametrize("inputs", [7, 567])
def test_packed_weights(dtype, tolerance, rows, inputs):
    x, weight, bias = (x.detach().to(dtype) for x in leaves((rows, inputs), (131, inputs), (131,)))
    wanted = F.linear(x.double(), weight.double(), bias.double())
    for many_rows in (False, True):
        assert (packed(weight, bias, many_rows)(x) - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e4])
def test_packing_rounds_no_weight_whether_or_not_all_fit_float16(scale):
    weight = (scale * leaves((1000, 67))[0].detach()).half().float()
    for nudge in (0.0, 1e-5 * scale):
        weight[-1, -1] += nudge
        assert torch.equal(packed(weight.clone(), torch.zeros(1000))(torch.eye(67)), weight.T)


needs_onednn = pytest.mark.skipif(not has_onednn(CPU), reason="int8 needs an x86 CPU with AVX2")


@needs_onednn
@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 70))
def test_int8_is_exact_on_whole_numbers_and_never_overflows(rows, inputs, outputs):
    torch.manual_seed(0)
    x, weight = torch.randint(-127, 128, (rows, inputs)).float(), torch.randint(-64, 65, (outputs, inputs)).float()
    x[:, 0], weight[:, 0], x[0], weight[0], bias = -127, 64, 127, 64, torch.randn(outputs)
    assert_close(quantized(weight, bias)(x), F.linear(x, weight, bias), atol=0.5, rtol=0)


@needs_onednn
def test_int8_rows_are_independent_and_large_inputs_can_be_balanced():
    x, weight, bias = (x.detach() for x in leaves((9, 64), (33, 64), (33,)))
    typical = torch.ones(64)
    typical[5], x[1], x[2], weight[3] = 100, 0, 1e4 * x[2], 0
    x, weight = x * typical, weight / typical
    wanted, found = F.linear(x, weight, bias), quantized(weight, bias, typical)(x)
    assert ((found - wanted).norm(dim=1) < 0.03 * wanted.norm(dim=1)).all()
    assert (quantized(weight, bias)(x) - wanted).norm() > 5 * (found - wanted).norm()
    assert_close(quantized(weight, bias, typical)(x[4:5]), found[4:5])


@given(st.integers(1, 20), st.integers(2, 90), st.integers(1, 100))
def test_logprobs_in_chunks_equal_the_whole(tokens, vocabulary, chunk):
    inputs = leaves((tokens, 9), (vocabulary, 9))
    bias, targets = torch.randn(vocabulary), torch.randint(vocabulary, (tokens,))
    assert_same_values_and_gradients(
        lambda h, w: torch.stack(token_logprobs(h, w, bias, targets, chunk)),
        lambda h, w: torch.stack(token_logprobs_reference(h, w, bias.double(), targets)),
        inputs,
    )


def test_logprobs_under_autocast_are_fp32_and_never_store_logits():
    hidden, weight = leaves((50, 16), (3000, 16))
    bias, targets, saved = torch.zeros(3000), torch.randint(3000, (50,)), []

    def ours(h, w):
        hooks = torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x)
        with torch.autocast("cpu", torch.bfloat16), hooks:
            result = torch.stack(token_logprobs(h, w, bias, targets, 700))
        assert result.dtype == torch.float32
        return result

    reference = lambda h, w: torch.stack(token_logprobs_reference(h, w, bias.double(), targets))  # noqa: E731
    assert_same_values_and_gradients(ours, reference, [hidden, weight], tolerance=2e-2)
    assert max(saved) == weight.numel()


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5), st.booleans())
def test_packed_attention_equals_a_block_diagonal_mask(lengths, causal):
    queries, keys = zip(*lengths, strict=True)
    keys = queries if causal else keys
    blocks = [torch.ones(q, k).tril() if causal else torch.ones(q, k) for q, k in zip(queries, keys, strict=True)]

    def masked(q, k, v):
        scores = torch.einsum("nhe,mhe->hnm", q, k) / 2 + torch.block_diag(*blocks).log()
        return torch.einsum("hnm,mhe->nhe", scores.softmax(-1), v)

    inputs = leaves((sum(queries), 3, 4), (sum(keys), 3, 4), (sum(keys), 3, 4))
    assert_same_values_and_gradients(
        lambda *qkv: packed_attention(*qkv, Segments(queries, keys, causal)), masked, inputs
    )


def test_causal_segments_must_be_square():
    with pytest.raises(ValueError, match="as many queries as keys"):
        Segments([2, 3], [3, 2], causal=True)


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_torchs_flash_operator_gets_its_arguments_by_the_right_names(dropout):
    """Tensors without values reach the operator and its derivative, which only a GPU can compute."""
    calls = {}

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            names = [argument.name for argument in operator._schema.arguments]
            calls[operator._schema.name] = dict(zip(names, arguments, strict=False))
            return operator(*arguments, **options or {})

    q, k, v = (torch.empty(n, 2, 8, device="meta", dtype=torch.bfloat16, requires_grad=True) for n in (7, 11, 11))
    segments = Segments([3, 4], [9, 2])
    with Record():
        torch_flash_attention(q, k, v, segments, dropout).sum().backward()
    assert [x.grad.shape for x in (q, k, v)] == [x.shape for x in (q, k, v)]
    for name in ("aten::_flash_attention_forward", "aten::_flash_attention_backward"):
        found = calls[name]
        assert [found[key] for key in ("max_q", "max_k", "dropout_p", "is_causal")] == [4, 9, dropout, False]
        assert found["cum_seq_q"].dtype == found["cum_seq_k"].dtype == torch.int32
    assert [x.tolist() for x in Segments([3, 4], [9, 2]).bounds(CPU)[:2]] == [[0, 3, 7], [0, 9, 11]]


@pytest.mark.parametrize(
    ("card", "dtype", "width", "wanted"),
    [
        ((7, 5), torch.float16, 1024, "SDPA (this card is sm_75, older than sm_80); other kernels: reference (this"),
        ((8, 6), torch.float32, 1024, "SDPA (FlashAttention needs bfloat16 or float16)"),
        ((9, 0), torch.bfloat16, 64, "SDPA (FlashAttention is not used for heads of width 4)"),
    ],
)
def test_a_slower_path_says_why(monkeypatch, card, dtype, width, wanted):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card)
    assert wanted in describe_kernels(
        architecture_of(BartConfig(d_model=width)), torch.device("cuda", 100 + card[0]), dtype
    )


def test_the_switch_for_references(monkeypatch):
    monkeypatch.setenv("SEGRE_KERNELS", "auto")
    with references():
        assert why_not_triton(torch.device("cuda")) == "SEGRE_KERNELS=reference"
    assert why_not_triton(CPU) == "no GPU"
    monkeypatch.setenv("SEGRE_KERNELS", "refrence")
    with pytest.raises(ValueError, match="must be auto or reference"):
        why_not_triton(CPU)


@given(st.lists(st.lists(st.integers(0, 7), max_size=12), min_size=1, max_size=6), st.integers(1, 4), st.data())
def test_overlap_and_distance_equal_counters_and_rapidfuzz(texts, order, data):
    indices = st.lists(st.integers(-1, len(texts) - 1), min_size=len(texts), max_size=len(texts))
    others = [data.draw(indices), data.draw(indices)]
    packed, others_2T = Texts.of([np.array(text, np.int32) for text in texts], CPU), torch.tensor(others)
    assert torch.stack(overlap(packed, *others_2T, order), 1).tolist() == counts_by_counter(texts, *others, order)
    assert edit_distance(packed, others_2T).tolist() == distances_by_rapidfuzz(texts, others)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize(("beams", "slots"), [(1, 1), (3, 37), (700, 900)])
@torch.no_grad()
def test_attention_over_caches(dtype, tolerance, beams, slots):
    q_BKHE, kv_2BHSE = (x.to(dtype) for x in leaves((2, beams, 3, 8), (2, 2, 3, slots, 8)))
    seen_BKS = (torch.rand(2, beams, slots) < 0.5).index_fill(2, torch.tensor([0]), True)
    scores_BHKS = torch.einsum("bkhe,bhse->bhks", q_BKHE.double(), kv_2BHSE[0].double()) / 8**0.5
    for found, mask in [
        (ancestry_attention(q_BKHE, kv_2BHSE, seen_BKS), seen_BKS[:, None].log()),
        (shared_attention(q_BKHE.flatten(0, 1), [beams] * 2, kv_2BHSE.unbind(1)).view_as(q_BKHE), 0),
    ]:
        wanted = torch.einsum("bhks,bhse->bkhe", (scores_BHKS + mask).softmax(3), kv_2BHSE[1].double())
        assert (found - wanted).norm() < tolerance * wanted.norm()
