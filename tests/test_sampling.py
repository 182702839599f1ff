"""Samples against the distribution that `transformers` draws from, and how users get them."""

import json
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import generation

from conftest import CPU, command
from runs import assert_same_run, column
from segre_dist import Summarizer, UserError
from segre_dist.config import DecodeOptions
from segre_dist.decode import encoded
from segre_dist.decode.encoded import EncodedBatch
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.store.tables import open_table
from tiny import random_rows, random_sources, read_jsonl, stock_bart, write_jsonl

DOCUMENTS = [row["document"] for row in random_rows(5)]


@pytest.fixture(scope="module")
def frozen(bart):
    return InferenceModel.load(ModelFolder.open(bart), "float32", CPU)


def tokens_of(pools):
    return [[one.text.tokens.tolist() for one in pool] for pool in pools]


@torch.no_grad()
def stock_distribution(stock, source, prefix, search):
    ids = torch.tensor([[2, *prefix]])
    steps = [generation.NoRepeatNGramLogitsProcessor(search.no_repeat_ngram)] if search.no_repeat_ngram else []
    steps += [generation.MinLengthLogitsProcessor(search.min_length, 2)]
    steps += [generation.TemperatureLogitsWarper(search.temperature), generation.TopPLogitsWarper(search.top_p)]
    steps += [generation.EpsilonLogitsWarper(search.epsilon)] if search.epsilon else []
    logits = stock(torch.tensor(source).long()[None], decoder_input_ids=ids).logits[:, -1]
    return generation.LogitsProcessorList(steps)(ids, logits).softmax(1)[0].numpy()


@pytest.mark.parametrize(
    "options",
    [
        dict(epsilon=0.0),
        dict(epsilon=0.02),
        dict(epsilon=0.9),
        dict(epsilon=0.01, temperature=0.6, min_length=4),
        dict(epsilon=0.0, top_p=0.5, temperature=1.5),
        dict(epsilon=0.05, top_p=0.7, no_repeat_ngram=1, min_length=4),
    ],
)
def test_tokens_follow_the_distribution_of_transformers(frozen, options):
    """At the first free token, and after the most frequent one. Each count is within five standard deviations."""
    search, [source], stock = Search(max_length=5, **options).for_samples(3000), random_sources(1, 3), stock_bart()
    [texts], prefix = tokens_of(draft_candidates(frozen, [source], search)), [0]
    for place in (1, 2):
        drawn = [text[place] for text in texts if text[:place] == prefix]
        counts, p = np.bincount(drawn, minlength=260), stock_distribution(stock, source, prefix, search)
        assert not counts[p == 0].any()
        assert (np.abs(counts - len(drawn) * p) <= 5 * np.sqrt(len(drawn) * p * (1 - p)) + 2).all()
        if not (going_on := Counter(token for token in drawn if token != 2)):
            break
        prefix.append(going_on.most_common(1)[0][0])


@pytest.mark.parametrize("static", [False, True])
def test_draws_follow_from_the_seed_and_the_text_alone(frozen, monkeypatch, static):
    sources, search = random_sources(7), Search(max_length=20, no_repeat_ngram=2, batch_size=1).for_samples(6)
    alone = tokens_of(draft_candidates(frozen, sources, search))
    assert len({max(map(len, pool)) for pool in alone}) > 2, "documents should leave the batch at different steps"
    monkeypatch.setattr(encoded, "uses_triton", lambda *_: static)
    together = replace(search, batch_size=7)
    assert tokens_of(draft_candidates(frozen, sources[::-1], together)) == alone[::-1]
    assert tokens_of(draft_candidates(frozen, sources, together.for_samples(2))) == [pool[:2] for pool in alone]
    assert tokens_of(draft_candidates(frozen, sources, replace(together, seed=1))) != alone


@pytest.mark.parametrize("static", [False, True])
def test_logprobs_and_scores_equal_a_forced_pass_of_transformers(frozen, monkeypatch, static):
    monkeypatch.setattr(encoded, "uses_triton", lambda *_: static)
    sources, stock = random_sources(3), stock_bart()
    batch = EncodedBatch(frozen, sources, Search(max_length=12, length_penalty=2, temperature=0.8).for_samples(8))
    pools = batch.search(range(3))
    assert {one.text.cut for pool in pools for one in pool} == {True, False}
    forced = batch.score(range(3), [[one.text for one in pool] for pool in pools])
    for source, pool, again in zip(sources, pools, forced, strict=True):
        for one, other in zip(pool, again, strict=True):
            labels = torch.tensor(one.text.tokens).long()[None]
            logp = stock(torch.tensor(source).long()[None], labels=labels).logits.log_softmax(2)
            wanted = logp.gather(2, labels[..., None]).flatten().tolist()
            assert one.logprobs == pytest.approx(wanted, abs=1e-4) == other.logprobs
            assert one.score == pytest.approx(sum(wanted[1 : len(wanted) - one.text.cut]) / len(wanted) ** 2, abs=1e-4)


def test_users_get_the_beams_of_generate_with_their_scores(bart, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [{"document": text} for text in DOCUMENTS])
    done = command("segre", "summarize", bart, path, "--candidates=beams", "--beams=3", "--dtype=float32")
    stock, tokenizer = stock_bart(), ModelFolder.open(bart).tokenizer.stock
    for document, row in zip(DOCUMENTS, map(json.loads, done.stdout.splitlines()), strict=True):
        wanted = stock.generate(
            **tokenizer(document, return_tensors="pt"),
            num_beams=3,
            num_return_sequences=3,
            return_dict_in_generate=True,
            output_scores=True,
        )
        assert [x["text"] for x in row["candidates"]] == tokenizer.decode(wanted.sequences, skip_special_tokens=True)
        assert [x["score"] for x in row["candidates"]] == pytest.approx(wanted.sequences_scores.tolist(), abs=1e-4)


def test_users_get_samples_within_the_limits_whatever_else_is_asked(bart):
    summarizer, options = (
        Summarizer.from_pretrained(bart, "float32"),
        dict(candidates="samples", samples=5, min_length=6),
    )
    plain, revised = (summarizer.summarize(DOCUMENTS, **options, revisions=n) for n in (0, 2))
    assert [one.candidates for one in plain] == [one.candidates for one in revised]
    assert all(len(one.candidates) == 5 and min(len(x.tokens) for x in one.candidates) >= 6 for one in plain)
    assert [one.text for one in plain] == [one.text for one in summarizer.summarize(DOCUMENTS, min_length=6)]
    for bad in ({"temperature": 0}, {"top_p": 0}, {"epsilon": 1}, {"samples": 0}, {"reviser": "edits"}):
        with pytest.raises(UserError, match=next(iter(bad))):
            summarizer.summarize(DOCUMENTS, **bad)


def test_a_pool_of_samples_is_what_users_get_and_depends_on_the_sampling(go, bart, data):
    settings = ["candidates.method=sample", "decode.temperature=1.3", "decode.seed=4"]
    folder = go(*settings)
    documents = [row["document"] for row in read_jsonl(data / "train.jsonl")]
    wanted = Summarizer.from_pretrained(bart, "float32").summarize(
        documents, candidates="samples", samples=3, temperature=1.3, seed=4
    )
    stored = open_table(folder / "candidates" / "shard-00000.arrow")["tokens"].to_pylist()
    assert stored == [[x.tokens for x in one.candidates] for one in wanted]
    assert np.isfinite(column(folder, "loss")).all()
    with pytest.raises(UserError, match=r"decode\.seed was 4 and is now 5"):
        go(*settings, "decode.seed=5", "train.steps=6")


def test_a_run_on_online_samples_resumes_exactly(go, stop_after):
    settings = ["candidates.method=sample", "candidates.refresh_every=2"]
    stop_after(3, *settings)
    assert_same_run(go(*settings), go(*settings, name="whole"))


def test_a_checkpoints_idle_sampling_settings_are_not_taken(bart, tmp_path):
    path = shutil.copytree(bart, tmp_path / "bart") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"temperature": 0.0, "top_p": 0.1}))
    search = Search.of(ModelFolder.open(path.parent), DecodeOptions())
    assert (search.temperature, search.top_p) == (1, 1)
