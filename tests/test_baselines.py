"""Each baseline's loss and gradient against a literal loop over a stock BART's logits, in fp64."""

import copy
import math
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from conftest import CPU
from segre_dist.config import TrainConfig
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Text
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import Brio, Slic, build_objective
from segre_dist.objectives.base import Example
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World
from segre_dist.train.update import Updater
from tiny import random_tokens, stock_bart


def examples():
    """Ties, duplicates, one candidate, unequal counts, and a candidate and a reference that were cut."""
    rng = np.random.default_rng(0)

    def text(cut=False):
        return Text(random_tokens(rng, 1, 9), cut)

    twice = text()
    pools = [[text(), text(cut=True), text(), text()], [text()], [twice, text(), twice], [text(), text()]]
    qualities = [[0.2, 0.7, 0.2, 0.4], [0.5], [0.3, 0.6, 0.3], [0.1, 0.1]]
    return [
        Example(random_tokens(rng), text(cut=len(pool) == 2), pool, notes={"quality": np.array(quality, np.float32)})
        for pool, quality in zip(pools, qualities, strict=True)
    ]


def chosen(model, example, text):
    """(target, log-probabilities) for each token but the forced first one and a forced end."""
    labels = torch.tensor([text.tokens.tolist()])
    logp = model(torch.tensor([example.source.tolist()]), labels=labels).logits[0].log_softmax(1)
    return list(zip(text.tokens.tolist(), logp, strict=True))[1 : -1 if text.cut else None]


def ranking(config, f, s):
    """For scores f and qualities s, best first."""
    n, beta, total = len(f), config.margin, 0 * f[0]
    if config.name == "brio":
        for gap in range(1, n):
            total = total + sum((f[i + gap] - f[i] + gap * beta).relu() for i in range(n - gap)) / (n - gap)
        return total
    if config.slic_loss == "reward":
        return -sum(quality * weight for quality, weight in zip(s, torch.stack(f).softmax(0), strict=True))
    if config.slic_loss == "list":
        return sum(((beta * (j - i) - f[i] + f[j]).relu() for i, j in combinations(range(n), 2)), total)
    pairs = [(i, j) for i, j in combinations(range(n), 2) if s[i] > s[j]]
    for i, j in pairs:
        total = total + (beta * (s[i] - s[j] if config.slic_loss == "margin" else 1) - f[i] + f[j]).relu() / len(pairs)
    return total


def literal_loss(config, model, first, stale, batch):
    over_pools, on_references, tokens, eps = 0.0, 0.0, 0, config.label_smoothing
    for one in batch:
        reference = chosen(model, one, one.reference)
        with torch.no_grad():
            of_first, of_stale = (chosen(other, one, one.reference) for other in (first, stale))
        p = [math.exp(logp[y]) for y, logp in of_first] + [1.0] * 5
        for t, (y, logp) in enumerate(reference):
            tokens, weight = tokens + 1, 1.0
            if config.name.startswith("gold"):
                rewards = [math.log(x + 1e-10) + 10 if config.name == "gold_p" else x for x in p[t : t + 6]]
                weight = max(config.importance_floor, math.exp(of_stale[t][1][y]))
                weight *= sum(max(config.reward_floor, reward) for reward in rewards)
            if config.name == "slic" and config.regularizer == "kl":
                on_references += (of_first[t][1].exp() * (of_first[t][1] - logp)).sum()
            else:
                on_references += -(1 - eps) * weight * logp[y] - eps * logp.mean()
        if not config.name.startswith("gold"):
            ranked = sorted(zip(one.notes["quality"].tolist(), one.candidates, strict=True), key=lambda pair: -pair[0])
            steps = [chosen(model, one, text) for _, text in ranked]
            f = [config.scale * sum(logp[y] for y, logp in own) / len(own) ** config.alpha for own in steps]
            over_pools += ranking(config, f, [quality for quality, _ in ranked]) / len(batch)
    return getattr(config, "er_weight", 0) * over_pools + config.nll_weight * on_references / tokens


def stock_with(read):
    model = stock_bart().double()
    with torch.no_grad():
        for name, parameter in model.model.named_parameters():
            parameter.copy_(read(name.replace("shared.weight", "shared")))
    return model


@pytest.mark.parametrize("budget", [1, 10_000])
@pytest.mark.parametrize(
    "settings",
    [
        dict(name="brio"),
        dict(name="brio", margin=0.5, alpha=0.6, scale=0.1),
        dict(name="gold_p", sync_every=2),
        dict(name="gold_s", sync_every=2, importance_floor=0.002, reward_floor=0.001),
        *(dict(name="slic", slic_loss=loss, margin=3) for loss in ("rank", "margin", "list")),
        dict(name="slic", slic_loss="reward", regularizer="nll", scale=0.1),
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_three_updates_equal_the_literal_loop(bart, settings, budget):
    config, pretrained, batch = objective_config(**settings), ModelFolder.open(bart), examples()
    model = build(Seq2Seq, pretrained.spec.with_dropout(0), pretrained.load_weights().get, CPU)
    engine = SingleEngine(model, TrainConfig(), torch.float32, World(CPU))
    objective = build_objective(config, pretrained, engine.read, CPU)
    assert not objective.revises
    updater = Updater(engine, objective, pretrained, budget, seed=0)
    first = stale = stock_with(engine.read)
    for step in (1, 2, 3):
        stock = stock_with(engine.read)
        stale = copy.deepcopy(stock) if step == 3 else stale
        wanted = literal_loss(config, stock, first, stale, batch)
        wanted.backward()
        gradients = [x.grad.flatten() for name, x in stock.named_parameters() if "k_proj.bias" not in name]
        found = updater.update(step, list("abcd"), [objective.request(one, None) for one in batch], 3e-3)
        assert found["loss"] == pytest.approx(wanted.item(), rel=1e-4)
        assert found["grad_norm"] == pytest.approx(torch.cat(gradients).norm().item(), rel=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "wanted"),
    [
        (Brio, dict(name="brio"), (0 + 1.5) / 2 + 0.0),  # gap 1: [-2 + 0.5]+ and [1 + 0.5]+; gap 2: [-1 + 1]+
        (Slic, dict(name="slic", slic_loss="list"), 0 + 1.5 + 0),
        (Slic, dict(name="slic", slic_loss="rank", margin=1.5), (0 + 0.5) / 2),  # the last two tie
        (Slic, dict(name="slic", slic_loss="margin", margin=6), (1 + 2) / 2),
        (Slic, dict(name="slic", slic_loss="reward"), -(0.25 + 0.5 / (1 + math.exp(-2) + math.exp(-1)))),
    ],
)
def test_a_pool_worked_by_hand(bart, kind, settings, wanted):
    config = objective_config(**{"margin": 0.5, "regularizer": "nll"} | settings)
    score_BC, quality_BC = torch.tensor([[-1.0, -3, -2, 9]]), torch.tensor([[0.75, 0.25, 0.25, 0]])
    loss_B = kind(config, ModelFolder.open(bart), None, CPU).pool_loss(score_BC, quality_BC, quality_BC > 0)
    assert_close(loss_B, torch.tensor([wanted]))
