import copy
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from conftest import CPU
from literal import LiteralModel, literal_loss, move_average
from segre_dist.config import TrainConfig
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Text
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import OBJECTIVES
from segre_dist.objectives.base import Example
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World
from segre_dist.train.update import Updater
from tiny import random_sources, random_tokens, stock_bart

PAPER = dict(nll_reduction="sum", lexical_reward="new_tokens", scale=1, alpha=0)


def text(*body, cut=False):
    return Text(np.array([0, *body, 2], np.int32), cut)


def make_updater(bart, config, memory="source+draft", budget=10_000, **train):
    """The second encoder is moved off its start, where most of its gradients are zero."""
    pretrained = ModelFolder.open(bart).with_spec(revises=config.name.startswith("segre"), revision_memory=memory)
    torch.manual_seed(0)
    weights = {
        name: x + 0.1 * torch.randn_like(x) * ("reviser" in name) for name, x in pretrained.load_weights().items()
    }
    model = build(Seq2Seq, pretrained.spec.with_dropout(0), weights.get, CPU)
    engine = SingleEngine(model, TrainConfig(**train), torch.float32, World(CPU))
    objective = OBJECTIVES[config.name](config, pretrained, engine.read, CPU)
    return Updater(engine, objective, pretrained, budget, seed=0), weights


def update(updater, requests, rate=0.0, step=1):
    return updater.update(step, [f"doc{index}" for index in range(len(requests))], requests, rate)


def awkward_documents(edits=False):
    """Unequal pools, one candidate, duplicates, a cut candidate, an empty one, and a draft from outside the pool."""
    rng = np.random.default_rng(0)

    def short(cut=False):
        return text(*rng.integers(4, 14, rng.integers(2, 7)), cut=cut)

    twice = short()
    pools = [[short(), short(cut=True), short(), text()], [short()], [twice, short(), twice], [short(), short()]]
    drafts = [pools[0][2], pools[1][0], twice, short()]
    documents, requests = [], []
    for pool, draft, drafting in zip(pools, drafts, [False, False, True, False], strict=True):
        source, reference = random_tokens(rng), short()
        drafted, revised = (pool, [draft, short()]) if edits else (pool, []) if drafting else ([], pool)
        requests.append(Request(source, [reference, *drafted], draft.tokens, [reference, *revised]))
        paths = [(None, drafted), (draft.tokens.tolist(), revised)]
        documents.append(
            dict(source=source.tolist(), reference=reference.tokens.tolist(), draft=draft.tokens.tolist())
            | dict(pools=[(read, [(x.tokens.tolist(), x.cut) for x in texts]) for read, texts in paths if texts])
        )
    return documents, requests


@pytest.mark.parametrize(
    ("settings", "memory", "budget"),
    [
        ({}, "source+draft", 10_000),
        (PAPER, "draft", 10_000),
        (PAPER | dict(nll_weight=0, er_weight=100, semantic_share=0.2), "source+draft", 1),
        (dict(label_smoothing=0.1, semantic_share=0, alpha=0.6, nll_weight=1), "draft", 120),
        (dict(momentum=0.9, semantic_share=1), "draft", 120),
        (dict(edit_weight=1.5), "source+draft", 120),
        (dict(revision_pool="edits"), "source+draft", 10_000),
        (dict(name="segre_rank"), "source+draft", 200),
        (dict(name="segre_rank", revision_pool="candidates", margin=0.1), "draft", 10_000),
    ],
)
def test_three_updates_equal_the_literal_equations(bart, settings, memory, budget):
    config = objective_config(**settings)
    updater, weights = make_updater(bart, config, memory, budget, max_grad_norm=0)
    engine, (documents, requests) = updater.engine, awkward_documents(config.revision_pool == "edits")
    literal = LiteralModel(stock_bart(), weights)
    momentum, previous = copy.deepcopy(literal), dict.fromkeys(weights, 0)
    for step in (1, 2, 3):
        found = update(updater, requests, rate=3e-3, step=step)
        literal.zero_grad()
        wanted = literal_loss(literal, momentum, documents, config, memory)
        wanted.backward()
        assert found["loss"] == pytest.approx(wanted.item(), rel=2e-5, abs=2e-6)

        trained = {name: literal.by_name()[name] for name in engine.names("exp_avg")}
        norm = math.hypot(*(x.grad.norm() for x in trained.values()))
        assert found["grad_norm"] == pytest.approx(norm, rel=1e-4)
        for name, parameter in trained.items():
            # Adam's first moment is 0.9 of the last one plus 0.1 of the gradient.
            moment = engine.read(name, "exp_avg").double()
            gradient, previous[name] = (moment - 0.9 * previous[name]) / 0.1, moment
            assert (gradient - parameter.grad).norm() < 2e-4 * parameter.grad.norm() + 1e-6 * norm, name
            parameter.data.copy_(engine.read(name))
        move_average(momentum, literal, config.momentum)
    for name, average in updater.objective.side_models.state_dict().items():
        assert_close(average, momentum.by_name()[name.removeprefix("momentum.")].float(), atol=1e-6, rtol=0)


def test_mle_with_clipping_and_decay_equals_stock_bart_under_adamw(bart):
    updater, _ = make_updater(bart, objective_config(name="mle"), budget=40, max_grad_norm=0.5, weight_decay=0.1)
    pairs = list(zip(random_sources(4), random_sources(4, seed=1), strict=True))
    stock = stock_bart()
    trained = [x for name, x in stock.named_parameters() if not name.endswith("k_proj.bias")]
    optimizer = torch.optim.AdamW([{"params": [x], "weight_decay": 0.1 * (x.dim() > 1)} for x in trained], lr=1e-3)
    for step in (1, 2, 3):
        found = update(updater, [Request(source, [Text(target)]) for source, target in pairs], 1e-3, step)
        stock.zero_grad()
        losses = []
        for source, target in ([torch.tensor(x).long()[None] for x in pair] for pair in pairs):
            logits = stock(source, labels=target).logits
            losses.append(torch.nn.functional.cross_entropy(logits[0, 1:], target[0, 1:], reduction="none"))
        loss = torch.cat(losses).mean()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, 0.5)
        optimizer.step()
        assert norm > 0.5
        assert (found["loss"], found["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
    assert_close(updater.engine.read("shared"), stock.lm_head.weight, atol=2e-5, rtol=0)


def test_rewards_worked_by_hand(bart):
    """Reference a a b c, draft a d, candidate a b b e. F1 is 2*2/8 against 2*1/6, and b is new among {a, b, c}."""
    reference, draft, candidate = text(10, 10, 11, 12), text(10, 13), text(10, 11, 11, 14)
    revising = Request(random_sources(1)[0], [reference], draft.tokens, [reference, candidate])
    drafting = Request(revising.source, revising.revised, draft.tokens, revising.drafted)
    for kind, wanted in {"rouge1": [1 / 2 - 1 / 3, 1 / 2], "new_tokens": [1 / 3, 2 / 3]}.items():
        updater, _ = make_updater(bart, objective_config(lexical_reward=kind))
        assert [update(updater, [one])["reward_lexical"] for one in (revising, drafting)] == pytest.approx(wanted)


def test_edit_distances_worked_by_hand(bart):
    """From a b b e it is 3 edits to the reference a a b c d and 3 to the draft e e, which is 5 from the reference."""
    reference, draft, candidate = text(10, 10, 11, 12, 13), text(14, 14), text(10, 11, 11, 14)
    revising = Request(random_sources(1)[0], [reference], draft.tokens, [reference, candidate])
    drafting = Request(revising.source, revising.revised, draft.tokens, revising.drafted)
    updater, _ = make_updater(bart, objective_config(edit_weight=2))
    names = ["distance_to_reference", "distance_to_draft", "reward_edit"]
    # A document on the drafting path has no draft, and does not count in the distance to one.
    for requests, to_draft in [([revising], 3 / 4), ([drafting], 0), ([revising, drafting], 3 / 4)]:
        assert list(map(update(updater, requests).get, names)) == pytest.approx([3 / 5, to_draft, 2 / 5])
    assert "reward_edit" not in update(make_updater(bart, objective_config())[0], [revising])


def test_equal_rewards_give_no_gradient(bart):
    updater, _ = make_updater(bart, objective_config(nll_weight=0, semantic_share=0))
    reference = text(10, 11)
    request = Request(random_sources(1)[0], [reference], text(20).tokens, [reference, text(10, 30), text(31, 11)])
    found = update(updater, [request])
    assert found["loss"] == pytest.approx(-0.5)
    assert found["grad_norm"] < 1e-5


def test_risk_falls_as_weight_moves_to_the_best_candidate(bart):
    updater, _ = make_updater(bart, objective_config(nll_weight=0, semantic_share=0, scale=1))
    reference = text(10, 11, 12)
    pool = [text(20, 21, 22), text(10, 23, 24), text(10, 11, 12), text(25, 11, 12)]
    request = Request(random_sources(1)[0], [reference], pool[0].tokens, [reference, *pool])
    first, *_, last = (update(updater, [request], 3e-3, step) for step in range(1, 41))
    assert first["loss_er"] > -0.7 and last["loss_er"] < -0.97
    assert first["weight_entropy"] > 0.8 and last["weight_entropy"] < 0.2
    assert last["rank_correlation"] > 0.6 and last["score_spread"] > first["score_spread"]


def test_drafts_are_drawn_evenly_and_a_quarter_of_documents_draft(bart):
    updater, _ = make_updater(bart, objective_config())
    example = Example(random_sources(1)[0], text(9), [text(token) for token in range(10, 14)])
    requests = [updater.objective.request(example, np.random.default_rng(seed)) for seed in range(2000)]
    assert {(len(one.drafted), len(one.revised)) for one in requests} == {(5, 1), (1, 5)}
    assert np.mean([len(one.drafted) == 5 for one in requests]) == pytest.approx(0.25, abs=0.03)
    assert np.bincount([one.draft[1] - 10 for one in requests]) / 2000 == pytest.approx([0.25] * 4, abs=0.03)


def test_a_rehearsal_changes_nothing(bart):
    requests, results = awkward_documents()[1], []
    for rehearse in (False, True):
        updater, _ = make_updater(bart, objective_config())
        if rehearse:
            updater.rehearse(requests)
        update(updater, requests, 1e-2)
        results.append([updater.engine.read(name) for name in updater.engine.names()])
    assert_close(*results, atol=0, rtol=0)


def test_a_loss_that_is_not_finite_names_its_document(bart):
    updater, _ = make_updater(bart, objective_config(name="mle"), budget=1)
    updater.engine.read("encoder.embed_positions.weight")[20] = torch.nan
    requests = [Request(np.full(length, 9, np.int32), [text(9)]) for length in (5, 25, 6)]
    with pytest.raises(FloatingPointError, match=r"step 1 is not finite, on documents doc1\."):
        update(updater, requests)


def test_live_tensors_do_not_pile_up(bart):
    import gc

    updater, _ = make_updater(bart, objective_config())
    requests, live = awkward_documents()[1], []
    for step in range(1, 9):
        update(updater, requests, 1e-3, step)
        live.append(sum(type(x) is torch.Tensor for x in gc.get_objects()))
    assert live[-1] <= live[1]
