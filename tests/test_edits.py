"""Revision by edits: the measure, the sentences, the guard, the proposals and the judgement."""

import json
from collections import Counter
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import ByteLevelBPETokenizer
from transformers import BartForConditionalGeneration, BartTokenizer

from conftest import CPU, command
from literal import LiteralModel
from runs import kept
from segre_dist import Summarizer, UserError
from segre_dist.data.tokenizer import SpecialTokens, Tokenizer
from segre_dist.decode import encoded, mbr
from segre_dist.decode.context import Context
from segre_dist.decode.edits import Editor, propose
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.decode.sentences import Sentences
from segre_dist.decode.stepping import Hypothesis
from segre_dist.metrics.sentences import sentence_spans
from segre_dist.model.folder import ModelFolder
from talker import DOCUMENTS, save_talker
from tiny import read_jsonl, write_jsonl

A, B, C, D = "Rain fell on Leeds.", "The river rose fast.", "Two bridges closed.", "Crews worked all night."
SOURCE = f"{A} {B} {C} {D}"


def counted_overlap(text, samples):
    """As the method is defined: p(g, k) is the share of samples that hold g at least k times."""

    def shared(grams):
        drawn = [Counter(grams(one)) for one in samples]
        copies = [(gram, k) for gram, count in Counter(grams(text)).items() for k in range(1, count + 1)]
        return sum(fmean(one[gram] >= k for one in drawn) for gram, k in copies)

    return 2 * (shared(list) + 0.5 * shared(pairwise)) / max(len(text) + fmean(map(len, samples)), 1)


TEXTS = st.lists(st.lists(st.sampled_from([0, 4, 5, 250_000]), max_size=9), min_size=1, max_size=5)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3), st.sampled_from([20, 9999]))
def test_expected_overlap_equals_counting(documents, most_at_once):
    texts, samples = ([[np.array(x, np.int32) for x in own] for own in part] for part in zip(*documents, strict=True))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mbr, "_MOST_PADDED", most_at_once)
        overlaps = mbr.expected_overlap(texts, samples, CPU)
    for found, (own, drawn) in zip(overlaps, documents, strict=True):
        assert found == pytest.approx([counted_overlap(text, drawn) for text in own])


@pytest.fixture(scope="module")
def tokenizer():
    """With BART's kind of tokens: a word's include the space before it, and other scripts fall into bytes."""
    bpe = ByteLevelBPETokenizer()
    bpe.train_from_iterator([SOURCE, f"{D} {C} {B} {A}", B, C] * 2, special_tokens=["<s>", "<pad>", "</s>", "<unk>"])
    model = json.loads(bpe.to_str())["model"]
    stock = BartTokenizer(vocab=model["vocab"], merges=list(map(tuple, model["merges"])))
    return Tokenizer(stock, SpecialTokens(2, 0, 2, 1, 0, 2), len(stock), 999)


@pytest.fixture
def written(tokenizer):
    def written(text, logp=-0.5, limit=999):
        [found] = tokenizer.encode([text], limit)
        return Hypothesis(found, [logp] * len(found.tokens), 0.0)

    return written


@pytest.mark.parametrize(
    ("gap", "sentences"),
    [
        (" ", ["Dr. Li paid $2.50 on Jan. 3 in the U.S. capital.", 'She said: "No!"', "Why?", "It went on"]),
        (" ", ["He said: 'It rose. We ran.'", "Rain fell."]),
        (" ", ["the river rose .", "two bridges closed ."]),
        ("<n>", ["The river rose .", "Two bridges closed ."]),
        ("", ["\u6cb3\u6c34\u4e0a\u6da8\u3002", "\u4ed6\u8bf4\u300c\u597d\uff01\u300d", "\u6865\u5173\u4e86\u3002"]),
        (" ", ["\u0928\u0926\u0940 \u092c\u0922\u093c\u0940\u0964", "\u092a\u0941\u0932 \u092c\u0902\u0926\u0964"]),
        (" ", ["\u0647\u0644 \u062c\u0627\u0621\u061f", "\u0646\u0639\u0645 \u062c\u0627\u0621."]),
        (" ", ["\u0420\u0435\u043a\u0430 \u0442\u0443\u0442.", "\u041c\u043e\u0441\u0442 \u0442\u0430\u043c."]),
    ],
)
def test_sentences_are_cut_and_joined_in_any_script(tokenizer, written, gap, sentences):
    cutter = Sentences(tokenizer)
    found = cutter.cut(written(gap.join(sentences)))
    assert [one.text for one in found] == sentences
    assert cutter.joined(found[::-1]).tolist() == written(gap.join(sentences[::-1])).text.tokens[1:-1].tolist()


@given(st.text('aB .!?\n"<n>\u3002\u6cb3', max_size=30))
def test_cutting_loses_nothing(tokenizer, text):
    kept = "".join(text[start:end] for start, end in sentence_spans(text))
    assert "".join(kept.split()) == "".join(text.replace("<n>", "").split())
    [encoded] = tokenizer.encode([text], 999)
    found = Sentences(tokenizer).cut(Hypothesis(encoded, [0.0] * len(encoded.tokens), 0.0))
    assert [x for one in found for x in one.tokens] == (encoded.tokens[1:-1].tolist() if kept else [])


@pytest.mark.parametrize(
    ("sentence", "logp", "is_offered"),
    [
        (C, -3.0, True),
        ("Two bridges closed all week.", -3.0, True),  # two word pairs that the source lacks
        ("Two bridges fell last week.", -3.0, False),
        ("Two bridges fell last week.", -1.0, True),
        ("Rain fell on Leds.", -0.1, False),
        ("Then 3 bridges closed.", -0.1, False),
        ("Then bridges closed on Leeds.", -0.1, True),
        ("Two bridges", -0.1, False),
        ('"Two bridges closed.', -0.1, False),
        ("'Two bridges closed.", -0.1, False),
        ("Two 'bridges' closed.", -0.1, True),
        ("Two bridges' closed.", -0.1, True),
    ],
)
def test_the_guard(tokenizer, written, sentence, logp, is_offered):
    samples = [written(f"{A} {sentence}", logp)]
    offered = Sentences(tokenizer).on_offer(written(SOURCE).text.tokens, [written(A)], samples)
    assert [one.text for one in offered] == [A, sentence][: 1 + is_offered]


@pytest.fixture
def proposed(tokenizer, written):
    def proposed(draft, samples, **limits):
        drawn = list(map(written, samples))
        editor = Editor(tokenizer, Search(**limits), written(SOURCE).text.tokens, written(draft), drawn[:1], drawn)
        [proposals] = propose([editor], CPU)
        return editor, proposals, [tokenizer.decode(one.text.tokens) for one in proposals]

    return proposed


@pytest.mark.parametrize(
    ("draft", "samples", "best"),
    [
        (f"{A} {C}", [f"{A} {B} {C}"], f"{A} {B} {C}"),
        (f"{A} {D} {C}", [f"{A} {C}"], f"{A} {C}"),
        (f"{A} {D}", [f"{A} {B}"], f"{A} {B}"),
        (f"{D} {B}", [f"{A} {B}"], f"{A} {B}"),
        (f"{A} Two brid", [f"{A} {C}"], f"{A} {C}"),
        ("Rain in Leeds", ["Rain fell on Leeds"], "Rain fell on Leeds"),
        ("", [A], A),
    ],
)
def test_the_first_proposal_is_the_edit_that_the_samples_call_for(proposed, draft, samples, best):
    assert proposed(draft, samples)[2][:2] == [draft, best]


def test_no_proposal_repeats_itself_or_leaves_the_limits(proposed, written):
    assert proposed(A, [f"{A} Again rain fell on Leeds."] * 2)[2] == [A]
    length = len(written(f"{A} {B}").text.tokens)
    assert f"{A} {B}" in proposed(A, [f"{A} {B}"], max_length=length + 1)[2]
    assert proposed(A, [f"{A} {B}"], max_length=length)[2] == [A]
    assert proposed(f"{A} {B}", [A], min_length=length, edits_keep_limits=True)[2] == [f"{A} {B}"]
    assert proposed(f"{A} {B}", [A], min_length=length)[2] == [f"{A} {B}", A]
    assert proposed(A, [f"{A} {B}"], no_repeat_ngram=1, edits_keep_limits=True)[2] == [A]  # the stop would repeat


def test_a_limit_that_the_user_sets_holds_for_every_version(talker):
    summarizer = Summarizer.from_pretrained(talker, "float32")
    free, held = (
        summarizer.summarize(DOCUMENTS, revisions=3, min_length=27, edits_keep_limits=x) for x in (False, None)
    )
    assert (
        min(len(one.versions[-1].tokens) for one in free) < 27 <= min(len(x.tokens) for y in held for x in y.versions)
    )


@pytest.mark.parametrize(
    ("sentence", "written_after", "now_after", "fits"),
    [
        ("He left.", ["Ann Lee came.", "Bob sang loudly."], ["Bob sang."], True),
        ("He left.", ["Ann Lee came.", "Bob sang loudly."], ["Bob sang.", "Ann Lee came."], False),
        ("Then Lee left.", ["Ann Lee came.", "Bob sang."], ["It was Ann Lee.", "Rain fell."], True),
        ("Then Lee left.", ["Ann Lee came.", "Bob sang."], ["Bob sang."], False),
        ("Then Ann Lee left.", ["Ann Lee came.", "Bob sang."], ["Bob sang."], True),
        ("Hearing it, Bob left.", ["Ann Lee came."], ["Rain fell."], True),
    ],
)
def test_a_pronoun_and_a_surname_keep_what_they_refer_to(sentence, written_after, now_after, fits):
    assert Context.of(sentence, written_after).is_met_by(now_after) == fits


def test_a_sentence_that_needs_another_before_it_never_comes_first(proposed):
    assert not any(text.startswith(B) for text in proposed(f"{D} {B}", [f"{A} {B}", f"{C} {B}"])[2])


@pytest.mark.parametrize(("logp", "wanted"), [(-0.5, f"{A} {B}"), (-9.0, A)])
def test_the_model_can_veto_an_edit(tokenizer, proposed, written, logp, wanted):
    editor, proposals, texts = proposed(A, [f"{A} {B}"])
    scored = [written(text, logp if place else -0.5) for place, text in enumerate(texts)]
    assert (editor.choose(proposals, scored) is None) == (wanted == A)
    assert tokenizer.decode(editor.text.tokens) == wanted


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return save_talker(tmp_path_factory.mktemp("talker"))


def sentences_in(text):
    return [text[start:end] for start, end in sentence_spans(text)]


def is_one_edit(before, after):
    return any(
        before[:at] == after[:at] and before[at + gone :] == after[at + new :]
        for at in range(len(before) + 1)
        for gone, new in ((1, 0), (1, 1), (0, 1))
    )


@pytest.mark.parametrize("static", [False, True])
def test_each_version_is_one_edit_that_raises_the_expected_overlap_in_any_batch(talker, monkeypatch, static):
    summarizer = Summarizer.from_pretrained(talker, "float32")
    alone = summarizer.summarize(DOCUMENTS, revisions=3, candidates="samples", batch_size=1)
    monkeypatch.setattr(encoded, "uses_triton", lambda *_: static)
    together = summarizer.summarize(DOCUMENTS[::-1], revisions=3)[::-1]
    assert [[x.text for x in one.versions] for one in together] == [[x.text for x in one.versions] for one in alone]
    assert [one.versions[0].text for one in alone] == [one.text for one in summarizer.summarize(DOCUMENTS)]
    assert len({len(one.versions) for one in alone}) > 1
    for one in alone:
        samples = [x.tokens[1:-1] for x in one.candidates]
        for before, after in pairwise(one.versions):
            if before.text == after.text:
                assert after is one.versions[-1]
            else:
                assert is_one_edit(sentences_in(before.text), sentences_in(after.text))
                assert counted_overlap(after.tokens[1:-1], samples) > counted_overlap(before.tokens[1:-1], samples)


def test_the_second_encoder_judges_beside_the_last_version(talker):
    pretrained = ModelFolder.open(talker).with_spec(revises=True)
    torch.manual_seed(0)
    weights = {key: x + 0.05 * torch.randn_like(x) * ("reviser" in key) for key, x in pretrained.load_weights().items()}
    summarizer = Summarizer(InferenceModel(pretrained, weights.get, CPU, torch.float32))
    literal = LiteralModel(BartForConditionalGeneration.from_pretrained(talker), weights)
    summaries = summarizer.summarize(DOCUMENTS, revisions=2, reviser="edit", judge="source+draft")
    assert any(len(one.versions) == 3 for one in summaries)
    for source, one in zip(pretrained.tokenizer.encode(DOCUMENTS, 128), summaries, strict=True):
        for before, after in (pair for pair in pairwise(one.versions) if pair[0].text != pair[1].text):
            memory = literal.memory(source.tokens.tolist(), before.tokens, "source+draft")
            labels = torch.tensor([after.tokens])
            logp = literal.bart(encoder_outputs=(memory,), labels=labels).logits.log_softmax(2)
            assert after.logprobs == pytest.approx(logp.gather(2, labels[..., None]).flatten().tolist(), abs=1e-4)


def test_mbr_over_samples_takes_the_best_whole_text(talker):
    summarizer = Summarizer.from_pretrained(talker, "float32")
    beams, samples = (summarizer.summarize(DOCUMENTS, candidates=kind) for kind in ("beams", "samples"))
    found = summarizer.summarize(DOCUMENTS, mbr="samples")
    assert [one.text for one in found] != [one.text for one in beams]
    for one, searched, drawn in zip(found, beams, samples, strict=True):
        evidence = [x.tokens[1:-1] for x in drawn.candidates]
        best = max(counted_overlap(x.tokens[1:-1], evidence) for x in searched.candidates + drawn.candidates)
        assert counted_overlap(one.versions[0].tokens[1:-1], evidence) == pytest.approx(best)


def test_the_command_edits_a_plain_checkpoints_draft_and_another_systems(talker, tmp_path):
    rows = [{"document": text, "draft": "Zzz."} for text in DOCUMENTS] + [{"document": DOCUMENTS[0]}]
    done = command("segre", "summarize", talker, write_jsonl(tmp_path / "in.jsonl", rows), "--revisions=3")
    *given, own = map(json.loads, done.stdout.splitlines())
    assert "edits (at most 3), 16 samples" in done.stderr and "not trained" not in done.stderr
    assert all(row["versions"][0]["text"] == "Zzz." and "Zzz" not in row["prediction"] for row in given)
    assert own["prediction"] == Summarizer.from_pretrained(talker).summarize(DOCUMENTS[:1], revisions=3)[0].text


@pytest.mark.parametrize(
    ("settings", "tried"),
    [
        ([], ["edit source", "generate source"]),
        (["objective.name=segre_rank"], ["edit source", "edit source+draft"]),
        (["objective.name=mle", "decode.reviser=edit"], ["edit source"]),
    ],
)
def test_validation_chooses_the_reviser_and_the_model_remembers(go, talker, tmp_path, settings, tried):
    """The references are the starting model's edited drafts, and training moves it by next to nothing."""
    edited = Summarizer.from_pretrained(talker, "float32").summarize(DOCUMENTS, revisions=3)
    rows = [{"document": text, "summary": one.text} for text, one in zip(DOCUMENTS, edited, strict=True)]
    held = [f"data.{split}={write_jsonl(tmp_path / 'held.jsonl', rows)}" for split in ("validation", "test")]
    settings = [*settings, *held, f"model.name={talker}", "train.steps=1", "train.lr=1e-12"]
    folder = go(*settings, "validation.step_0_competes=false", goal="test")
    report = kept(folder)["validation"]
    assert [f"{one['reviser']} {one['judge']}" for one in report["tried"]] == tried
    assert (report["reviser"], report["judge"], report["score"]) == ("edit", "source", 100)
    wanted = [row["summary"] for row in rows]
    assert [row["prediction"] for row in read_jsonl(folder / "predictions.jsonl")] == wanted
    assert [one.text for one in Summarizer.from_pretrained(folder / "model", "float32").summarize(DOCUMENTS)] == wanted


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["objective.name=brio", "decode.judge=source+draft"], "needs a second encoder"),
        (["objective.revision_pool=edits", "model.drafts=2"], "reads one draft"),
        (["objective.name=segre_rank", "objective.agreement_weight=1"], "agreement_weight"),
    ],
)
def test_settings_that_cannot_work_together_are_refused(go, settings, message):
    with pytest.raises(UserError, match=message):
        go(*settings)
