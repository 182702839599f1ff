"""The fused kernels, on a GPU if there is one, or on the CPU under TRITON_INTERPRET=1.

Triton chooses between the two at import, and conftest.py hides GPUs. So these tests need a process of their own,
which test_fused.py starts:

    pytest --noconftest tests/on_device.py
"""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from oracles.plain_loops import attention_by_mask, counts_by_counter, distances_by_rapidfuzz, relative_error
from runs import versions_of
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Text
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.doctor.trial import save_random_model, search_error, tiny_config
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import SegreObjective
from segre_dist.objectives.base import Example
from segre_kernels import logprobs_triton, norm_triton, overlap_triton, search_triton
from segre_kernels.attention import Segments, implementation, packed_attention
from segre_kernels.backend import references, uses_triton
from segre_kernels.logprobs import token_logprobs, token_logprobs_reference
from segre_kernels.norm import add_norm
from segre_kernels.overlap import Texts, edit_distance, edit_distance_reference, overlap, overlap_reference
from segre_kernels.search import beam_attention, beam_attention_reference, span_attention, span_attention_reference
from tiny import random_sources, save_bart

CPU, DEVICE = torch.device("cpu"), default_device()
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=20)


@pytest.fixture(scope="module", autouse=True)
def _kernels_are_in_use():
    assert uses_triton(DEVICE)


@pytest.fixture
def launches(monkeypatch):
    """How often each kernel has run."""
    counts = Counter()
    for module in (logprobs_triton, norm_triton, overlap_triton, search_triton):
        for name, kernel in vars(module).items():
            if name.endswith("_kernel"):
                monkeypatch.setattr(kernel, "pre_run_hooks", [lambda *_, name=name, **__: counts.update([name])])
    return counts


def randn(dtype, *shapes):
    torch.manual_seed(0)
    return [torch.randn(shape).to(DEVICE, dtype) for shape in shapes]


@each_dtype
@pytest.mark.parametrize(("rows", "width", "dropout"), [(1, 8, 0.0), (301, 48, 0.25), (37, 1024, 0.1)])
def test_the_norm_equals_its_formula_with_the_mask_that_it_drew(dtype, rows, width, dropout):
    """Under activation checkpointing, which must draw the same mask twice."""
    x, weight, bias, direction = randn(torch.float32, (rows, width), (width,), (width,), (rows, width))
    leaves = [one.requires_grad_() for one in (x, (0.5 + direction.roll(1, 1)).to(dtype), weight, bias)]
    out = checkpoint(add_norm, x * 1, leaves[1] * 1, weight, bias, 1e-5, dropout, use_reentrant=False)
    found = torch.autograd.grad(out, leaves, direction.to(out))
    kept = found[1] != 0
    assert out.dtype == dtype and kept.float().mean().item() == pytest.approx(1 - dropout, abs=0.015)
    assert not dropout or (kept[0] != kept[1]).any()
    wanted = F.layer_norm(x + leaves[1].float() * kept / (1 - dropout), [width], weight, bias)
    for ours, theirs in zip([out, *found], [wanted, *torch.autograd.grad(wanted, leaves, direction)], strict=True):
        assert relative_error(ours, theirs) < TOLERANCES[dtype]
    assert not dropout or not add_norm(x, leaves[1], weight, bias, 1e-5, dropout).equal(out)


def check_rewards(texts, references_T, drafts_T, order):
    packed = Texts.of([np.array(text, np.int32) for text in texts], DEVICE)
    others_2T = torch.tensor([references_T, drafts_T], device=DEVICE)
    for function in (edit_distance, edit_distance_reference):
        assert function(packed, others_2T).tolist() == distances_by_rapidfuzz(texts, [references_T, drafts_T])
    for function in (overlap, overlap_reference):
        found = torch.stack(function(packed, *others_2T, order), 1).tolist()
        assert found == counts_by_counter(texts, references_T, drafts_T, order)


@seeded
@given(st.lists(st.lists(st.integers(0, 3), max_size=9), min_size=1, max_size=4), st.integers(1, 3), st.data())
def test_rewards_of_short_texts(texts, order, data):
    indices = st.lists(st.integers(-1, len(texts) - 1), min_size=len(texts), max_size=len(texts))
    check_rewards(texts, data.draw(indices), data.draw(indices), order)


@pytest.mark.parametrize("texts", [[[], []], [[7], []], [[7], [7]], [[7], [8]], [[7] * 70, [7] * 3]])
def test_rewards_of_empty_texts_single_tokens_and_repeats(texts):
    for order in (1, 2):
        check_rewards(texts, [1, 0], [-1, 1], order)


@pytest.mark.parametrize("around", [32, 64, 128, pytest.param(256, marks=pytest.mark.slow)])
def test_rewards_around_the_tile_sizes(around):
    rng = np.random.default_rng(around)
    texts = [rng.integers(0, around // 4, around + change).tolist() for change in (-1, 0, 1)]
    check_rewards(texts, [1, 2, 0], [2, -1, -1], 1 + around // 64 % 2)


@pytest.mark.slow
@pytest.mark.parametrize("longest", [1024, 1025])
def test_rewards_at_the_position_limit(longest):
    rng = np.random.default_rng(longest)
    first = rng.integers(50000, 50264, longest)
    edited = np.where(rng.random(longest) < 0.3, 9, np.roll(first, 5))[:-1]
    check_rewards([first.tolist(), edited.tolist(), [9]], [1, 0, -1], [2, -1, -1], longest - 1023)


@each_dtype
@pytest.mark.parametrize(("tokens", "vocabulary", "chunk"), [(1, 1, 1), (3, 65, 32), (2, 2049, 1025), (2, 1023, 1024)])
def test_logprobs(dtype, tokens, vocabulary, chunk, launches):
    h, w, bias, direction = randn(dtype, (tokens, 8), (vocabulary, 8), (vocabulary,), (2, tokens))
    targets = torch.tensor([vocabulary - 1, 0, chunk][:tokens], device=DEVICE)

    def run(function, dtype):
        inputs = [x.to(dtype).requires_grad_() for x in (h.detach(), w.detach())]
        scores = torch.stack(function(*inputs, bias.to(dtype), targets))
        return scores, *torch.autograd.grad(scores, inputs, direction.to(scores))

    found = run(lambda *inputs: token_logprobs(*inputs, chunk), dtype)
    for ours, wanted in zip(found, run(token_logprobs_reference, torch.float64), strict=True):
        assert (ours - wanted).norm() <= 2 * TOLERANCES[dtype] * max(wanted.norm(), 1)
    assert launches["fold_kernel"] == launches["gradient_kernel"] == -(-vocabulary // chunk)


@each_dtype
@pytest.mark.parametrize(
    ("now", "width"), [(0, 64), (1, 8), (31, 64), (32, 24), (33, 64), (64, 64), (129, 16), (1023, 64)]
)
def test_beam_attention(dtype, now, width):
    q, k, v, cache = randn(dtype, *[(3, 2, width)] * 3, (2, now + 2, 3, 2, width))
    cache[:, now:] = torch.nan  # slots that no step has written
    ancestors = torch.randint(3, (3, now + 2), dtype=torch.int32, device=DEVICE)
    seen = torch.zeros(3, now + 1, 3, dtype=torch.bool, device=DEVICE).scatter_(
        2, ancestors[:, :now, None].long(), True
    )
    seen[:, now] = torch.eye(3, dtype=torch.bool)
    after = cache.clone()
    after[:, now] = torch.stack([k, v])
    wanted = attention_by_mask(q, *after[:, : now + 1].flatten(1, 2), seen.flatten(1))
    for function in (beam_attention, beam_attention_reference):
        own = cache.clone()
        found = function(q, k, v, own, ancestors, torch.tensor([now], device=DEVICE))
        assert relative_error(found, wanted) < TOLERANCES[dtype]
        assert_close(own, after, atol=0, rtol=0, equal_nan=True)


@each_dtype
@pytest.mark.parametrize(
    ("runs", "width"),
    [
        ([(1, 1)], 8),
        ([(16, 31), (4, 0), (17, 32), (1, 33)], 24),
        ([(15, 63), (33, 64), (2, 65), (3, 127), (3, 129)], 64),
        ([(16, 1024), (5, 1025)], 64),
    ],
)
def test_span_attention(dtype, runs, width):
    queries, keys = np.array(runs).T
    # The keys lie in the opposite order, and the last of all belongs to no run.
    spans = np.stack([queries.cumsum() - queries, queries, keys.sum() - keys.cumsum(), keys], 1)
    q, k, v = randn(dtype, (queries.sum(), 2, width), *[(keys.sum() + 1, 2, width)] * 2)
    k[-1] = v[-1] = torch.nan
    seen = torch.zeros(len(q), keys.sum(), dtype=torch.bool, device=DEVICE)
    for query, count, key, length in spans:
        seen[query : query + count, key : key + length] = True
    wanted = attention_by_mask(q, k[:-1], v[:-1], seen).nan_to_num(0.0)
    for function in (span_attention, span_attention_reference):
        found = function(q, k, v, torch.tensor(spans, device=DEVICE), int(queries.max()))
        assert relative_error(found, wanted) < TOLERANCES[dtype]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A model whose second encoder has left its start, and its weights."""
    folder = save_bart(tmp_path_factory.mktemp("bart"), encoder_attention_heads=2)
    pretrained = ModelFolder.open(folder).with_spec(revises=True)
    torch.manual_seed(0)
    weights = pretrained.load_weights()
    return pretrained, {name: x + 0.1 * torch.randn_like(x) * ("reviser" in name) for name, x in weights.items()}


def training_step(tiny, device, dtype, lexical_reward):
    """Every loss term and statistic, and the gradient."""
    (pretrained, weights), texts = tiny, [Text(tokens[:8] % 20) for tokens in random_sources(8, seed=1)]
    config = objective_config(edit_weight=0.7, lexical_reward=lexical_reward, label_smoothing=0.1, draft_rate=0.5)
    model = build(Seq2Seq, pretrained.spec.with_dropout(0), weights.get, device)
    objective, rng = SegreObjective(config, pretrained, weights.get, device), np.random.default_rng(1)
    examples = [Example(source, texts[at], texts[at + 2 : at + 5]) for at, source in enumerate(random_sources(3))]
    requests = [objective.request(example, rng) for example in examples]
    assert {len(request.drafted) for request in requests} == {1, 4}
    batch = ScoreBatch.of(requests, pretrained.special, "source+draft", device)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        sums = objective.sums(requests, batch, model(batch))
    sum(weight * sums[name] for name, weight in objective.weights.items()).backward()
    gradient = torch.cat([x.grad.flatten() for x in model.parameters() if x.requires_grad])
    return {name: value.item() for name, value in sums.items()}, gradient.cpu()


@pytest.mark.parametrize(
    ("dtype", "lexical_reward", "tolerance"),
    [(torch.float32, "rouge1", 1e-4), (torch.float32, "new_tokens", 1e-4), (torch.float16, "rouge1", 2e-2)],
)
def test_a_training_step_equals_the_cpu_path(tiny, launches, dtype, lexical_reward, tolerance):
    with references():
        wanted, wanted_gradient = training_step(tiny, CPU, torch.float32, lexical_reward)
    assert not launches
    found, gradient = training_step(tiny, DEVICE, dtype, lexical_reward)
    assert set(launches) == {
        f"{name}_kernel" for name in ("fold", "gradient", "overlap", "edit_distance", "add_norm", "add_norm_gradient")
    }
    assert found == pytest.approx(wanted, rel=tolerance, abs=tolerance / 10)
    assert relative_error(gradient, wanted_gradient) < tolerance


def assert_same_search(tiny, launches, run):
    pretrained, weights = tiny
    with references():
        wanted = list(run(InferenceModel(pretrained, weights.get, CPU, torch.float32)))
    assert not launches
    found = list(run(InferenceModel(pretrained, weights.get, DEVICE, torch.float32)))
    assert set(launches) == {"beam_attention_kernel", "span_attention_kernel", "add_norm_kernel"}
    for ours, theirs in zip(found, wanted, strict=True):
        assert [one.text.tokens.tolist() for one in ours] == [one.text.tokens.tolist() for one in theirs]
        for one, other in zip(ours, theirs, strict=True):
            assert [one.score, *one.logprobs] == pytest.approx([other.score, *other.logprobs], abs=1e-4)
    return found


def test_a_beam_search_equals_the_cpu_path(tiny, launches):
    search = Search(2, 3, 9, no_repeat_ngram=2, early_stopping=True)
    pools = assert_same_search(tiny, launches, lambda frozen: draft_candidates(frozen, random_sources(3), search))
    assert len({max(len(one.text.tokens) for one in pool) for pool in pools}) > 1, "documents should leave in turn"


@pytest.mark.slow
def test_a_diverse_search_equals_the_cpu_path(tiny, launches):
    search = Search(4, 3, 10, no_repeat_ngram=3, groups=2, diversity_penalty=1.0)
    assert_same_search(tiny, launches, lambda frozen: draft_candidates(frozen, random_sources(3), search))


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["draft", "source+draft"])
def test_revisions_equal_the_cpu_path(tiny, launches, memory):
    model = tiny[0].with_spec(revision_memory=memory), tiny[1]
    assert_same_search(
        model,
        launches,
        lambda frozen: versions_of(frozen, random_sources(3), replace(Search(2, 0, 6), revisions=2)),
    )


@pytest.mark.slow
def test_samples_equal_the_cpu_path(tiny, launches):
    search = Search(max_length=9, no_repeat_ngram=2).for_samples(3)
    assert_same_search(tiny, launches, lambda frozen: draft_candidates(frozen, random_sources(2), search))


@pytest.mark.slow
def test_edits_equal_the_cpu_path(tiny, launches):
    search = Search(2, 0, 7, revisions=2, reviser="edit", judge="source+draft", samples=3)
    assert_same_search(tiny, launches, lambda frozen: versions_of(frozen, random_sources(2), search))


@needs_gpu
def test_a_large_batch_that_is_no_power_of_two(tiny, launches):
    sources, search = random_sources(43), Search(5, 3, 40, no_repeat_ngram=3)
    search = replace(search, batch_size=43)
    assert_same_search(tiny, launches, lambda frozen: versions_of(frozen, sources, replace(search, revisions=1)))


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("causal", [False, True])
def test_flash_attention(dtype, causal):
    assert "SDPA" not in implementation(DEVICE, dtype, 64).name
    queries = [1, 127, 1024, 33]
    keys = queries if causal else [65, 1, 1166, 128]
    blocks = [torch.ones(q, k).tril(0 if causal else k) for q, k in zip(queries, keys, strict=True)]
    *inputs, direction = randn(dtype, (sum(queries), 3, 64), *[(sum(keys), 3, 64)] * 2, (sum(queries), 3, 64))
    inputs = [x.requires_grad_() for x in inputs]
    found = packed_attention(*inputs, Segments(queries, keys, causal))
    wanted = attention_by_mask(*inputs, torch.block_diag(*blocks).bool().to(DEVICE))
    ours, theirs = ([out, *torch.autograd.grad(out, inputs, direction.to(out))] for out in (found, wanted))
    assert max(map(relative_error, ours, theirs)) < TOLERANCES[dtype]


@needs_gpu
def test_flash_attention_drops_the_same_weights_in_both_passes():
    """With the identity for values, the output is the weights themselves."""
    q, k, direction = randn(torch.float16, *[(64, 4, 64)] * 3)
    v = torch.eye(64).to(q)[:, None].repeat(1, 4, 1).requires_grad_()
    weights = packed_attention(q, k, v, Segments([64], [64]), dropout=0.25)
    assert (weights == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    [gradient] = torch.autograd.grad(weights, v, direction)
    assert relative_error(gradient, torch.einsum("nhm,nhe->mhe", weights.double(), direction.double())) < 2e-3


@needs_gpu
def test_a_training_step_never_waits_for_the_gpu(tiny):
    (pretrained, weights), texts = tiny, list(map(Text, random_sources(4)))
    model = build(Seq2Seq, pretrained.spec, weights.get, DEVICE)
    objective = SegreObjective(objective_config(edit_weight=1), pretrained, weights.get, DEVICE)
    requests = [objective.request(Example(texts[0].tokens, texts[1], texts[2:]), np.random.default_rng(0))]
    try:
        for mode in ("default", "error"):  # the first pass compiles
            torch.cuda.set_sync_debug_mode(mode)
            batch = ScoreBatch.of(requests, pretrained.special, "source+draft", DEVICE)
            with torch.autocast("cuda", torch.bfloat16):
                loss = objective.sums(requests, batch, model(batch))["loss_er"]
            loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.slow
def test_search_in_the_default_precision_reports_the_logprobs_of_transformers(tmp_path, launches):
    assert search_error(save_random_model(tmp_path, tiny_config(), 7, CPU), DEVICE) < 0.15
    assert set(launches) == {"beam_attention_kernel", "span_attention_kernel", "add_norm_kernel"}
