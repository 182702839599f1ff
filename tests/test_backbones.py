"""Tiny random T5s and mBARTs against `transformers`."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from conftest import CPU, command
from runs import column
from segre_dist import Summarizer, UserError
from segre_dist.decode import encoded
from segre_dist.model.batch import PackedTexts, Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from tiny import random_rows, read_jsonl
from tiny_families import save_mbart, save_t5

DOCUMENTS = [row["document"] for row in random_rows(5)]
MAKERS = dict(t5=save_t5, flan=partial(save_t5, flan=True), mbart25=save_mbart)
MAKERS["mbart50"] = partial(save_mbart, languages=50)


class Stock:
    def __init__(self, folder):
        self.folder, self.tokenizer = folder, AutoTokenizer.from_pretrained(folder)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(folder)
        self.task = dict((self.model.config.to_dict().get("task_specific_params") or {}).get("summarization", {}))
        self.prefix = self.task.pop("prefix", "")

    def inputs(self, document, **more):
        return self.tokenizer(self.prefix + document, return_tensors="pt", **more)

    def tokens(self, document, **options):
        return self.model.generate(**self.inputs(document), **self.task | options)[0, 1:].tolist()


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    return {name: Stock(save(tmp_path_factory.mktemp(name))) for name, save in MAKERS.items()}


@pytest.fixture(params=MAKERS)
def stock(request, families):
    return families[request.param]


def test_log_probabilities_and_gradients(stock):
    pretrained = ModelFolder.open(stock.folder)
    [source], [target] = (
        pretrained.tokenizer.encode(DOCUMENTS[:1], 96),
        pretrained.tokenizer.encode_summaries(DOCUMENTS[1:2], 96),
    )
    inputs, length = stock.inputs(DOCUMENTS[0], text_target=DOCUMENTS[1]), len(target.tokens)
    # mBART-25's labels end with the language code, which no search writes.
    assert [source.tokens.tolist(), target.tokens.tolist()] == [
        inputs.input_ids[0].tolist(),
        inputs.labels[0, :length].tolist(),
    ]
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()
    other = Request(source.tokens[3:], [target])
    found = model(
        ScoreBatch.of([Request(source.tokens, [target], distribution=True), other], pretrained.special, "draft", CPU)
    )
    wanted = stock.model(**inputs).logits[0, :length].log_softmax(1)
    assert_close(found.logp_RV, wanted[-len(found.logp_RV) :], atol=1e-4, rtol=1e-4)
    (wanted[range(length), target.tokens].mean() + found.logp_N[:length].mean()).backward()
    ours = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    theirs = {name: stock.model.get_parameter(pretrained.backbone.stock_names(name)[0]).grad for name in ours}
    assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("beams", [1, 5])
def test_search(stock, monkeypatch, beams, static):
    """Also with the caches of a GPU."""
    monkeypatch.setattr(encoded, "uses_triton", lambda *_: static)
    found = Summarizer.from_pretrained(stock.folder, "float32").summarize(DOCUMENTS, beams=beams)
    wanted = [stock.tokens(document, num_beams=beams) for document in DOCUMENTS]
    assert [one.versions[0].tokens for one in found] == wanted and len(set(map(tuple, wanted))) > 1
    assert [one.text for one in found] == stock.tokenizer.batch_decode(wanted, skip_special_tokens=True)


def test_samples_and_edits_have_the_log_probabilities_of_transformers(families):
    stock = families["flan"]
    found = Summarizer.from_pretrained(stock.folder, "float32").summarize(
        DOCUMENTS[:2], candidates="samples", samples=4
    )
    for document, summary in zip(DOCUMENTS, found, strict=False):
        for sample in summary.candidates:
            logp_TV = (
                stock.model(**stock.inputs(document), labels=torch.tensor([sample.tokens])).logits[0].log_softmax(1)
            )
            assert sample.logprobs == pytest.approx(logp_TV[range(len(logp_TV)), sample.tokens].tolist(), abs=1e-4)


def test_the_second_encoder_starts_as_the_first(stock):
    pretrained = ModelFolder.open(stock.folder).with_spec(revises=True)
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()
    source, text = (PackedTexts.of([np.arange(4, end)], CPU) for end in (40, 21))
    assert_close(model.relate(source, text, text.lengths), model.encode(text), atol=1e-5, rtol=0)


def test_a_trained_one_loads_in_transformers(go, stock):
    folder = go(f"model.name={stock.folder}", "train.steps=2")
    trained, summarizer = Stock(folder / "model"), Summarizer.from_pretrained(folder / "model", "float32")
    for document, found in zip(DOCUMENTS, summarizer.summarize(DOCUMENTS, revisions=1), strict=True):
        assert found.versions[0].tokens == trained.tokens(document)
        assert trained.inputs(document).input_ids.equal(stock.inputs(document).input_ids)
    assert len(column(folder, "loss_er")) == 2 and not trained.model.lm_head.weight.equal(stock.model.lm_head.weight)
    assert trained.tokenizer.model_max_length == 96


@pytest.mark.parametrize("objective", ["mle", "brio", "slic", "gold_p", "gold_s", "segre_rank"])
def test_each_objective_trains_t5(go, families, objective):
    folder = go(f"model.name={families['flan'].folder}", f"objective.name={objective}", "train.steps=2")
    assert np.isfinite(column(folder, "loss")).all() and min(column(folder, "grad_norm")) > 0


@pytest.mark.parametrize("family", ["mbart25", "mbart50"])
def test_languages_are_settings_that_a_model_remembers(go, families, family):
    stock = Stock(families[family].folder)
    stock.tokenizer.src_lang, code = "cs_CZ", stock.tokenizer.convert_tokens_to_ids("es_XX")
    start = {"decoder_start_token_id" if family == "mbart25" else "forced_bos_token_id": code}
    wanted = [stock.tokens(document, **start) for document in DOCUMENTS]
    languages = {"source_language": "cs_CZ", "target_language": "es_XX"}
    folder = go(f"model.name={stock.folder}", *(f"model.{key}={x}" for key, x in languages.items()), "train.steps=0")
    for name, given in ((stock.folder, languages), (folder / "model", {})):
        found = Summarizer.from_pretrained(name, "float32", **given).summarize(DOCUMENTS, revisions=0)
        assert [one.versions[0].tokens for one in found] == wanted
    assert [Stock(folder / "model").tokens(document) for document in DOCUMENTS] == wanted
    with pytest.raises(UserError, match=r"does not know the language de_de.*de_DE"):
        Summarizer.from_pretrained(stock.folder, source_language="de_de")


def test_the_prefix_is_a_setting(families, tmp_path):
    stock, output = Stock(families["t5"].folder), tmp_path / "out.jsonl"
    (tmp_path / "in.txt").write_text(DOCUMENTS[0])
    for given, stock.prefix in (("none", ""), ("brief:", "brief: ")):
        flags = ["--prefix", given, "--dtype", "float32", "--output", output]
        command("segre", "summarize", stock.folder, tmp_path / "in.txt", *flags)
        assert read_jsonl(output)[0]["versions"][0]["tokens"] == stock.tokens(DOCUMENTS[0])
        output.unlink()


def test_t5_refuses_float16(go, families):
    with pytest.raises(UserError, match="overflows in float16"):
        go(f"model.name={families['t5'].folder}", "train.precision=float16")
