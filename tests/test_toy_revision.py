"""Training teaches the second encoder to mend a planted error, and through the reward alone to judge edits."""

import numpy as np
import pytest
import torch

from conftest import CPU
from segre_dist.config import TrainConfig
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Text
from segre_dist.decode.encoded import EncodedBatch
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import build_objective
from segre_dist.objectives.base import Example
from segre_dist.objectives.edit_pool import as_note, from_note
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
    batch.read(documents, [one.candidates[0].tokens for one in examples])
    revisions = batch.search(documents)
    return [
        np.mean(
            [
                np.array_equal(found[0].text.tokens, one.reference.tokens)
                for found, one in zip(texts, examples, strict=True)
            ]
        )
        for texts in (drafts, revisions)
    ]


def untrained(folder, memory="source+draft"):
    save_bart(
        folder, spread=0.05, eos_bias=0, d_model=64, encoder_layers=1, decoder_layers=1, decoder_attention_heads=4
    )
    pretrained = ModelFolder.open(folder).with_spec(revises=True, revision_memory=memory)
    model = build(Seq2Seq, pretrained.spec.with_dropout(0), pretrained.load_weights().pop, CPU)
    return pretrained, SingleEngine(model, TrainConfig(), torch.float32, World(CPU))


def train(pretrained, engine, config, example, rng, steps):
    objective = build_objective(config, pretrained, engine.read, CPU)
    updater = Updater(engine, objective, pretrained, 10_000, seed=0)
    for step in range(1, steps + 1):
        requests = [objective.request(example(rng), rng) for _ in range(16)]
        updater.update(step, [""] * 16, requests, rate=2e-3 * min(step / 30, 1, 3 * (steps + 1 - step) / steps))


@pytest.mark.parametrize("memory", ["source+draft", "draft"])
def test_revision_learns_to_mend_a_planted_error(tmp_path, memory):
    (pretrained, engine), rng = untrained(tmp_path, memory), np.random.default_rng(0)
    held_out = [example(rng) for _ in range(100)]
    assert share_mended(pretrained, engine, held_out) == [0, 0]
    train(pretrained, engine, objective_config(nll_weight=1), example, rng, 600)
    drafted, mended = share_mended(pretrained, engine, held_out)
    assert drafted < 0.3 and mended >= 0.9


def half_said(rng):
    """The reference is the source's two facts, and the draft is either. One edit has the fact that the draft lacks,
    which is what Eq. 7 rewards. The reference does not depend on the draft, so its NLL cannot teach that."""
    facts = rng.choice(FACTS[:4], 2, replace=False)
    said, lacking = rng.permutation(facts)
    return Example(ids(*facts), Text(ids(*facts)), [Text(ids(said))], notes={"edits": as_note([Text(ids(lacking))])})


def share_judged_right(pretrained, engine, examples, drafts):
    frozen, documents = InferenceModel(pretrained, engine.read, CPU, torch.float32), range(len(examples))
    batch = EncodedBatch(frozen, [one.source for one in examples], Search())
    batch.read(documents, [one.candidates[0].tokens for one in drafts])
    scored = batch.score(documents, [[*one.candidates, *from_note(one.notes["edits"])] for one in examples])
    return np.mean([edit.score > draft.score for draft, edit in scored])


@pytest.mark.parametrize(("name", "er_weight"), [("segre", 1), ("segre_rank", 10), ("segre_rank", 0)])
def test_judging_is_learnt_through_the_reward_and_needs_the_own_draft(tmp_path, name, er_weight):
    (pretrained, engine), rng = untrained(tmp_path), np.random.default_rng(0)
    reward = dict(lexical_reward="new_tokens", semantic_share=0, margin=0.3)
    config = objective_config(name=name, revision_pool="edits", er_weight=er_weight, **reward)
    train(pretrained, engine, config, half_said, rng, 150)
    held_out = [half_said(rng) for _ in range(200)]
    own, others = (share_judged_right(pretrained, engine, held_out, x) for x in (held_out, held_out[::-1]))
    assert (own >= 0.95 if er_weight else own < 0.65) and others < 0.65
