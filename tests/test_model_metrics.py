"""BERTScore against stored output of `bert_score`, and BARTScore against the loss of a stock BART."""

import json
import sys

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BartForConditionalGeneration

from conftest import FIXTURES, ROOT, command
from segre_dist.errors import UserError
from segre_dist.metrics.bartscore import BartScore
from segre_dist.metrics.bertscore import BertScore
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.scores import score
from segre_dist.metrics.settings import Settings
from tiny import write_jsonl
from tiny_encoders import PAIRS, save_encoder

STORED = json.loads((FIXTURES / "bert_score.json").read_text())  # by tests/oracles/bert_scores.py
# Here "</s>" in a text is text, and a stock tokenizer takes it for the end token.
BART_PAIRS = [pair for pair in PAIRS if "</s>" not in pair[0]]


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return str(save_encoder(tmp_path_factory.mktemp("roberta"), "roberta"))


def stock_bartscores(name, pairs):
    model, tokenizer = BartForConditionalGeneration.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)

    @torch.no_grad()
    def loss(*texts):
        limit = model.config.max_position_embeddings
        source, target = (tokenizer.encode(t, truncation=True, max_length=limit, return_tensors="pt") for t in texts)
        return model(source, labels=target).loss.item()

    return [-(loss(a, b) + loss(b, a)) / 2 for a, b in pairs]


@pytest.mark.parametrize("kind", ["roberta", "bert"])
def test_bertscore_equals_bert_score_in_any_batch(tmp_path, kind):
    scorer = BertScore(str(save_encoder(tmp_path, kind)), 2, "cpu")
    np.testing.assert_allclose(scorer.score(PAIRS * 40), STORED[kind] * 40, atol=1e-5)
    with torch.autocast("cpu", torch.bfloat16):
        np.testing.assert_allclose([scorer.score([pair])[0] for pair in PAIRS], STORED[kind], atol=1e-5)
    assert scorer.score([]) == []


def test_bartscore_equals_the_stock_loss(bart):
    found = BartScore(str(bart), "cpu").score(BART_PAIRS)
    assert found == pytest.approx(stock_bartscores(bart, BART_PAIRS), abs=1e-4)


def test_several_references_empty_texts_and_long_ones(roberta, bart, capsys):
    settings = Settings(bertscore_model=roberta, bertscore_layer=2, bartscore_model=str(bart))
    rows = [Prediction("a cat", ["a", "a cat sat"]), Prediction("", ["a"]), Prediction("ab " * 99, ["a\nb"])]
    found = score(rows, ["bertscore", "bartscore"], settings)
    each = {key: column.by_document for key, column in found.final.items()}
    pairs = [("a cat", "a"), ("a cat", "a cat sat")]
    best = 100 * np.max(BertScore(roberta, 2).score(pairs), axis=0)
    assert [each[f"bertscore{part}"][0] for part in ("_precision", "_recall", "")] == pytest.approx(best)
    assert each["bartscore"][0] == pytest.approx(np.mean(stock_bartscores(bart, pairs)), abs=1e-4)
    assert each["bertscore"][1] == 0 and found.final["bertscore"].value == pytest.approx(each["bertscore"].sum() / 3)
    assert "1 of the 3 texts are empty" in capsys.readouterr().err
    assert found.counts == {"bertscore_truncated": 1, "bartscore_truncated": 1}
    assert str(bart) in found.signatures["bartscore"] and "higher:better" in found.signatures["bartscore"]


def test_line_breaks_count_unless_they_are_joined(roberta, capsys):
    def f1(join_lines):
        settings = Settings(bertscore_model=roberta, bertscore_layer=2, join_lines=join_lines)
        return score([Prediction("a. b.", ["a.\nb."])], ["bertscore"], settings).final["bertscore"].value

    assert f1(True) == pytest.approx(100) and "--join-lines" not in capsys.readouterr().err
    assert f1(False) < 99.9 and "--join-lines" in capsys.readouterr().err


def test_bad_models_are_refused(roberta, bart):
    for arguments, message in [
        (dict(model=roberta), "needs a layer"),
        (dict(model=roberta, layer=4), "from 1 to 3"),
        (dict(model=roberta, layer=2, rescale=True), "only for layer 17"),
        (dict(model=str(bart)), "is a bart model"),
    ]:
        with pytest.raises(UserError, match=message):
            BertScore(**arguments)


@pytest.mark.slow
def test_roberta_large_equals_bert_score_and_keeps_its_leading_space():
    scorer = BertScore(rescale=True)
    assert scorer.encode("This is a cat") == [0, 152, 16, 10, 4758, 2]
    found, low = np.array(scorer.score(PAIRS)), np.array([0.83150584, 0.8314941, 0.83122575])
    np.testing.assert_allclose(found[0], [0.3927, 0.2578, 0.3255], atol=1e-4)
    np.testing.assert_allclose(found * (1 - low) + low, STORED["roberta-large"], atol=1e-5)


@pytest.mark.slow
def test_bart_large_cnn_equals_its_stock_loss():
    pairs = [pair for pair in BART_PAIRS if len(pair[0]) < 100]
    assert BartScore().score(pairs) == pytest.approx(stock_bartscores(Settings.bartscore_model, pairs), abs=1e-4)


@pytest.mark.slow
def test_the_benchmark_compares_equal_scores(bart, tmp_path):
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [dict(prediction=a, reference=b) for a, b in BART_PAIRS])
    options = ["--pairs", pairs, "--work", "bartscore", "--bartscore-model", bart]
    lines = command(sys.executable, "-m", "benchmarks.metrics", *options, cwd=ROOT).stdout.splitlines()
    gaps = [float(line.split()[-1]) for line in lines if line.startswith("bartscore")]
    assert len(gaps) == 2 and max(gaps) < 1e-4
