"""These download bart-base, bart-large-cnn, t5-small and flan-t5-small."""

import hashlib
import json
import os

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, BartForConditionalGeneration

from conftest import CPU, FIXTURES, ROOT, command
from segre_dist import Summarizer
from segre_dist.model.batch import PackedTexts
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from tiny import read_jsonl

pytestmark = pytest.mark.slow

LARGE = "facebook/bart-large-cnn"


def test_the_demo_runs_every_stage_and_improves_on_bart_base(tmp_path):
    done = command("segre", "run", "demo", cwd=tmp_path, timeout=3600)
    folder = tmp_path / "runs" / "demo"
    assert all(part in done.stdout for part in ("draft:", "revision 1:", "before training", "tensorboard --logdir"))
    start = json.loads((folder / "mle" / "training.json").read_text())["start"]
    assert json.loads((folder / "model" / "selection.json").read_text())["validation"]["score"] > start["score"]

    rows, model = read_jsonl(folder / "predictions.jsonl"), folder / "model"
    stock, tokenizer = BartForConditionalGeneration.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    [summary] = Summarizer.from_pretrained(model, "float32").summarize([rows[0]["document"]], revisions=0)
    assert (
        summary.versions[0].tokens
        == stock.generate(**tokenizer(rows[0]["document"], return_tensors="pt"))[0, 1:].tolist()
    )


def test_bart_large_has_the_published_size_and_equal_encoders():
    pretrained = ModelFolder.open(LARGE).with_spec(revises=True)
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()
    assert sum(parameter.numel() for parameter in model.parameters()) == 607_850_496
    row = read_jsonl(ROOT / "recipes" / "demo_data" / "test.jsonl")[0]
    texts = pretrained.tokenizer.encode([row["document"] + " <mask>", row["summary"]], 1024)
    source, draft = (PackedTexts.of([text.tokens], CPU) for text in texts)
    with torch.no_grad():
        assert (model.relate(source, draft, draft.lengths) - model.encode(draft)).abs().max() < 1e-3


@pytest.fixture(scope="module")
def large():
    return Summarizer.from_pretrained(LARGE, "float32")


@pytest.mark.parametrize("beams", [1, 4, 16])
def test_real_articles_equal_transformers_in_any_batch_and_order(real_data, large, beams):
    """oracles/real_articles.py stores its texts' hashes."""
    wanted = json.loads((FIXTURES / "real_articles.json").read_text())[str(beams)]
    documents = [row["document"] for row in read_jsonl(real_data / "cnndm" / "test.jsonl")[: len(wanted)]]
    for order, size in ((1, None), (-1, 2)):
        found = large.summarize(documents[::order], beams=beams, batch_size=size)
        assert [hashlib.sha256(summary.text.encode()).hexdigest() for summary in found] == wanted[::order]


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_t5_equals_transformers(name):
    stock, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    task = dict(stock.config.task_specific_params["summarization"])
    documents = [row["document"] for row in read_jsonl(ROOT / "recipes" / "demo_data" / "test.jsonl")[:2]]
    prefix, summarizer = task.pop("prefix"), Summarizer.from_pretrained(name, "float32")
    for document, found in zip(documents, summarizer.summarize(documents), strict=True):
        [wanted] = stock.generate(**tokenizer(prefix + document, return_tensors="pt"), **task)
        assert found.versions[0].tokens == wanted[1:].tolist()
        assert found.text == tokenizer.decode(wanted, skip_special_tokens=True)


def test_fetch_gets_all_that_an_offline_job_needs(tmp_path):
    environment = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub" / "models")}
    offline = environment | {"HF_HUB_OFFLINE": "1"}
    settings = ["demo", f"output_dir={tmp_path / 'run'}", "mle.epochs=0", "data.limit.train=1", "candidates.count=2"]
    assert "run `segre fetch`" in command("segre", "candidates", *settings, env=offline, fails=True).stderr
    command("segre", "fetch", "lambda", "base=demo", env=environment)
    command("segre", "candidates", *settings, env=offline)
    assert any((tmp_path / "run" / "candidates").glob("shard-*"))
