from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from segre_kernels.attention import Segments, ancestry_attention, packed_attention, shared_attention
from segre_kernels.linear import linear, prepack, product
from segre_kernels.logprobs import token_logprobs, token_logprobs_reference
from segre_kernels.overlap import token_overlap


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
    assert_same_values_and_gradients(linear, F.linear, leaves((rows, inputs), (outputs, inputs), (outputs,)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("rows", [1, 5, 300])
def test_prepacked_weights(dtype, tolerance, rows):
    x, weight, bias = (x.detach().to(dtype) for x in leaves((rows, 67), (131, 67), (131,)))
    wanted = F.linear(x.double(), weight.double(), bias.double())
    assert (product(x, prepack(weight), bias) - wanted).norm() < tolerance * wanted.norm()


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


@given(st.lists(st.lists(st.integers(0, 7), max_size=12), min_size=1, max_size=6), st.data())
def test_overlap_equals_counters_and_sets(texts, data):
    indices = st.lists(st.integers(-1, len(texts) - 1), min_size=len(texts), max_size=len(texts))
    references, drafts = data.draw(indices), data.draw(indices)
    tokens = torch.tensor([token for text in texts for token in text], dtype=torch.long)
    owners = torch.tensor([index for index, text in enumerate(texts) for _ in text], dtype=torch.long)
    found = token_overlap(tokens, owners, torch.tensor(references), torch.tensor(drafts), torch.arange(8) >= 2)
    counts = [Counter(token for token in text if token >= 2) for text in [*texts, []]]
    wanted = [
        (own.total(), len(own), (own & counts[r]).total(), len((set(own) - set(counts[d])) & set(counts[r])))
        for own, r, d in zip(counts, references, drafts, strict=False)
    ]
    assert_close(torch.stack(found, 1), torch.tensor(wanted))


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
