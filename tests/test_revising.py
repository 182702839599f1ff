"""Revising from several drafts, the reward for agreement, and the number of revisions that validation chooses."""

import json
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from conftest import CPU
from literal import LiteralModel
from runs import kept, versions_of
from segre_dist import Summarizer
from segre_dist.config import CandidatesConfig
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import SpecialTokens, Text
from segre_dist.decode.drafts import joined
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.mbr import agreement
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import TokenScores
from segre_dist.objectives.base import Example
from segre_dist.objectives.segre import SegreObjective
from tiny import random_rows, random_sources, read_jsonl, stock_bart, write_jsonl

SPECIAL = SpecialTokens(2, 0, 2, 1, 0, 2)


def tokens(*body):
    return np.array([0, *body, 2], np.int32)


def counted_agreement(texts):
    def f1(one, other):
        return 2 * (Counter(one) & Counter(other)).total() / max(len(one) + len(other), 1)

    def both(one, other):
        return (f1(one, other) + f1(list(pairwise(one)), list(pairwise(other)))) / 2

    return [fmean(both(one, other) for other in texts[:i] + texts[i + 1 :]) for i, one in enumerate(texts)]


@given(st.lists(st.lists(st.sampled_from([4, 5, 6, 250_000]), max_size=9), min_size=2, max_size=6))
def test_agreement_equals_counting(texts):
    assert agreement([tokens(*text) for text in texts], SPECIAL) == pytest.approx(counted_agreement(texts), abs=1e-8)


@pytest.mark.parametrize(
    ("positions", "wanted"), [(11, [5, 6, 7, 8, 5, 6, 7, 8, 9]), (10, [5, 6, 7, 8, 5, 6, 7, 8]), (6, [5, 6, 7, 8])]
)
def test_drafts_are_joined_most_agreed_first_and_whole(positions, wanted):
    drafts = [tokens(9), tokens(5, 6), tokens(5, 6, 7, 8), tokens(7, 8)]
    assert joined(drafts, SPECIAL, positions).tolist() == [0, *wanted, 2]


def test_a_revision_reads_the_last_version_and_diverse_drafts(bart):
    pretrained = ModelFolder.open(bart).with_spec(revises=True, drafts=4)
    torch.manual_seed(0)
    weights = {key: x + 0.1 * torch.randn_like(x) * ("reviser" in key) for key, x in pretrained.load_weights().items()}
    frozen, literal = InferenceModel(pretrained, weights.get, CPU, torch.float32), LiteralModel(stock_bart(), weights)
    sources, search = random_sources(6), Search(2, 0, 7, no_repeat_ngram=3)
    pools = draft_candidates(frozen, sources, search.for_candidates(CandidatesConfig(count=3)))
    for source, pool, versions in zip(
        sources, pools, versions_of(frozen, sources, replace(search, revisions=2)), strict=True
    ):
        for before, after in pairwise(versions):
            drafts = [SPECIAL.words(one.text.tokens).tolist() for one in (before, *pool)]
            order = np.argsort(-np.round(counted_agreement(drafts), 9), kind="stable")
            read = [0, *(token for place in order for token in drafts[place]), 2]
            encoded = literal.bart.model.encoder(torch.tensor(source).long()[None])
            encoded.last_hidden_state = literal.memory(source.tolist(), read, "source+draft").detach()
            [wanted] = literal.bart.generate(encoder_outputs=encoded, **search.generation_config())
            assert after.text.tokens.tolist() == wanted[1:].tolist()


def test_training_scores_the_drafts_that_it_shows_and_rewards_agreement_with_the_whole_pool(bart):
    pretrained = ModelFolder.open(bart).with_spec(revises=True, drafts=3)
    config = objective_config(semantic_share=0, agreement_weight=0.7)
    objective, bodies = SegreObjective(config, pretrained, None, CPU), [[5, 6], [5, 6, 7], [7, 8], [9], [6, 7, 8, 10]]
    example = Example(tokens(11), Text(tokens(5, 9)), [Text(tokens(*body)) for body in bodies])
    agreed, rouge1, sizes = counted_agreement(bodies), [1 / 2, 2 / 5, 0, 2 / 3, 0], set()
    for seed in range(12):
        request = objective.request(example, np.random.default_rng(seed))
        revising, scored = len(request.revised) > 1, max(request.drafted, request.revised, key=len)[1:]
        places = [bodies.index(text.tokens[1:-1].tolist()) for text in scored]
        sizes.add((revising, len(set(places))))
        if revising:
            assert sorted(request.draft[1:-1]) == sorted(token for place in places for token in bodies[place])
        # Where every token has the same probability, so has every candidate.
        batch = ScoreBatch.of([request], SPECIAL, "source+draft", CPU)
        sums = objective.sums([request], batch, TokenScores(*-torch.ones(2, len(batch.targets_N))))
        wanted = fmean(rouge1[place] + 0.7 * agreed[place] for place in places) - revising * rouge1[places[0]]
        assert -sums["loss_er"].item() == pytest.approx(wanted, abs=1e-6)
    assert sizes == {(True, 3), (False, 5)}


@pytest.mark.parametrize("best", [0, 1, 2])
def test_the_model_stores_the_number_of_revisions_that_scores_best(go, tmp_path, best):
    """The references are what the same run writes after `best` revisions."""
    settings = ["model.name=from_scratch", "model.scratch.tokens=words", "model.scratch.width=16"]
    settings += ["model.scratch.layers=1", "decode.min_length=8", "decode.max_length=8", "decode.no_repeat_ngram=1"]
    settings += ["model.revision_memory=draft", "decode.reviser=generate", "train.steps=20", "train.lr=0.03"]
    documents = [row["document"] for row in random_rows(12, 7)]
    written = Summarizer.from_pretrained(go(*settings, name="first") / "model", "float32").summarize(documents)
    rows = [{"document": text, "summary": one.after(best).text} for text, one in zip(documents, written, strict=True)]
    settings += [f"data.{split}={write_jsonl(tmp_path / 'held.jsonl', rows)}" for split in ("validation", "test")]
    settings += ["validation.step_0_competes=false", "validation.every=20"]

    folder = go(*settings, goal="test")
    report = kept(folder)["validation"]
    assert (report["chosen_revisions"], report["score"], len(report["revisions"])) == (best, 100, 4)
    assert [row["prediction"] for row in read_jsonl(folder / "predictions.jsonl")] == [row["summary"] for row in rows]
    summaries = Summarizer.from_pretrained(folder / "model", "float32").summarize(documents)
    assert max(len(one.versions) for one in summaries) == best + 1
    fixed = go(*settings, "decode.revisions=3", name="fixed")
    assert json.loads((fixed / "model" / "config.json").read_text())["segre"]["revisions"] == 3
