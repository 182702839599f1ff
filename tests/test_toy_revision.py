"""Training teaches revision to mend a planted error."""

import numpy as np
import pytest
import torch

from conftest import CPU
from segre_dist.config import TrainConfig
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Text
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import EncodedBatch
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import SegreObjective
from segre_dist.objectives.base import Example
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World
from segre_dist.train.update import Updater
from tiny import save_bart

FACTS, STYLES = np.arange(10, 30), np.arange(40, 48)


def ids(*body):
    return np.array([0, *body, 2], np.int32)


def example(rng):
    """The source is three facts. The reference is a style token and then those facts, and the source does not say
    which style. Each candidate has the style and one wrong fact. So only a model that reads both the draft and the
    source can write the reference: a fresh draft is right 1 time in 8, and a copy of the draft never."""
    facts, style = rng.choice(FACTS, 3, replace=False), rng.choice(STYLES)
    candidates = []
    for place in rng.permutation(3)[:2]:
        wrong = facts.copy()
        wrong[place] = rng.choice(np.setdiff1d(FACTS, facts))
        candidates.append(Text(ids(style, *wrong)))
    return Example(ids(*facts), Text(ids(style, *facts)), candidates)


def share_mended(pretrained, engine, examples):
    frozen = InferenceModel(pretrained, engine.read, CPU, torch.float32)
    batch, documents = EncodedBatch(frozen, [one.source for one in examples], Search(2, 0, 10)), range(len(examples))
    drafts = batch.search(documents)
    revisions = batch.revise(documents, [one.candidates[0].tokens for one in examples])
    return [
        np.mean(
            [
                np.array_equal(found[0].text.tokens, one.reference.tokens)
                for found, one in zip(texts, examples, strict=True)
            ]
        )
        for texts in (drafts, revisions)
    ]


@pytest.mark.parametrize("memory", ["source+draft", "draft"])
def test_revision_learns_to_mend_a_planted_error(tmp_path, memory):
    folder = save_bart(
        tmp_path, spread=0.05, eos_bias=0, d_model=64, encoder_layers=1, decoder_layers=1, decoder_attention_heads=4
    )
    pretrained = ModelFolder.open(folder).with_spec(revises=True, revision_memory=memory)
    model = build(Seq2Seq, pretrained.spec.with_dropout(0), pretrained.load_weights().pop, CPU)
    engine = SingleEngine(model, TrainConfig(), torch.float32, World(CPU))
    objective = SegreObjective(objective_config(nll_weight=1), pretrained, engine.read, CPU)
    updater, rng = Updater(engine, objective, pretrained, 10_000, seed=0), np.random.default_rng(0)
    held_out = [example(rng) for _ in range(100)]

    assert share_mended(pretrained, engine, held_out) == [0, 0]
    for step in range(1, 601):
        requests = [objective.request(example(rng), rng) for _ in range(16)]
        updater.update(step, [""] * 16, requests, rate=2e-3 * min(step / 30, 1, (601 - step) / 200))
    drafted, mended = share_mended(pretrained, engine, held_out)
    assert drafted < 0.3 and mended >= 0.9
