"""From several references and any language to a table of systems."""

import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu import CHRF

from conftest import command
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.scores import evaluate, score
from segre_dist.report.comparison import holm
from tiny import random_rows, read_jsonl, write_jsonl

TEXT = st.text("ab é\n", max_size=20)


def scores(tmp_path, *arguments):
    return json.loads(command("segre", "evaluate", *arguments, "--json", cwd=tmp_path).stdout)


@given(st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=5))
def test_chrf_equals_sacrebleu(rows):
    texts, *references = zip(*rows, strict=True)
    found = score([Prediction(text, own) for text, *own in rows], ["chrf"]).final["chrf"].value
    assert found == pytest.approx(CHRF().corpus_score(texts, references).score, abs=1e-9)


def test_rouge_l_takes_a_text_as_one_sentence():
    found = score([Prediction("c d e\na b", ["a b\nc d e"])], ["rouge", "rougel"]).final
    assert (found["rougeLsum"].value, found["rougeL"].value) == (100, 60)


@pytest.mark.parametrize(("combine", "wanted"), [("pooled", 50), ("max", 100), ("mean", 62.5)])
def test_several_references(combine, wanted):
    found = evaluate([Prediction("a b", ["a b", "a c d e f g"])], combine=combine)
    assert found["rouge1"] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("text", "reference", "wanted", "tokenizer"),
    [
        ("bàn nhà mình tốt", "bán nhẹ mạnh tất", 0, "unicode"),
        ("Die Bär schön", "Die Bar schon zurück", 28.571, "unicode"),
        ("the cafés of Paris", "The café of Paris", 88.889, "ptb"),
        ("a b .<n>c .", "<t> c . </t> <t> a b . </t>", 100, "ptb"),
    ],
)
def test_rouge_in_any_language_and_without_marks(text, reference, wanted, tokenizer):
    found = evaluate([Prediction(text, [reference])])
    assert found["rougeLsum"] == pytest.approx(wanted, abs=1e-3) and f"tokens:{tokenizer}" in found["signature"]


def test_predictions_and_references_in_any_format(tmp_path):
    (tmp_path / "test.csv").write_text("id;dialogue;summary1;summary2\nx;a b c;a b;c\ny;d e f;d;e f\n")
    (tmp_path / "lines.txt").write_text("a b\ne\n")
    (tmp_path / "rows.tsv").write_text("id\tprediction\ny\te\nx\ta b\n")
    (tmp_path / "whole.csv").write_text("prediction,reference1,reference2\na b,a b,c\ne,d,e f\n")
    given = [["lines.txt", "--references", "test.csv"], ["rows.tsv", "--references", "test.csv"], ["whole.csv"]]
    for arguments in given:
        assert scores(tmp_path, *arguments, "--combine", "max")["rouge1"] == pytest.approx((100 + 66.667) / 2)
    piped = command("segre", "evaluate", "/dev/stdin", "--json", input='{"prediction": "a", "reference": "a"}\n' * 999)
    assert json.loads(piped.stdout)["documents"] == 999
    twice = ["--baseline", "lines.txt"] * 2
    assert "segre compare" in command("segre", "evaluate", "whole.csv", *twice, cwd=tmp_path, fails=True).stderr


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])


def test_runs_become_one_table_with_their_own_rouge_and_their_seeds_joined(go, tmp_path):
    rows = [{"document": row["document"], "summary": [row["summary"], "A k", "AAA"]} for row in random_rows(6, 9)]
    held = write_jsonl(tmp_path / "held.jsonl", rows)
    settings = [f"data.test={held}", f"data.validation={held}", "objective.name=mle", "rouge.references=max"]
    settings += ["rouge.tokenizer=unicode", "train.lr=0.02", "train.steps=30", "validation.step_0_competes=false"]
    runs = [go(*settings, f"seed={seed}", name=f"seed{seed}", goal="test") for seed in (0, 1)]
    stored = [json.loads((one / "scores.json").read_text()) for one in runs]
    assert stored[0]["rouge1"] == json.loads((runs[0] / "model" / "selection.json").read_text())["validation"]["rouge1"]
    assert (
        stored[0]["rouge1"]
        == scores(tmp_path, runs[0] / "predictions.jsonl", "--combine", "max", "--tokenizer", "unicode")["rouge1"]
    )
    perfect = [row | {"prediction": "A k", "versions": []} for row in read_jsonl(runs[0] / "predictions.jsonl")]
    write_jsonl(tmp_path / "=best_1.jsonl", perfect[::-1])

    arguments = ["segre", "compare", "seed0", "=best_1.jsonl", "seed1", "--output", "out/table"]
    assert "*100.00" in command(*arguments, cwd=tmp_path).stdout
    seeds, best = csv.DictReader((tmp_path / "out" / "table.csv").read_text("utf-8-sig").splitlines())
    values = [one["rouge1"] for one in stored]
    assert (seeds["system"], seeds["seeds"], best["system"]) == ("seed0", "2", "'=best_1.jsonl") and np.std(values) > 0
    assert [float(seeds[x]) for x in ("ROUGE-1", "ROUGE-1 sd")] == pytest.approx(
        [np.mean(values), np.std(values, ddof=1)], abs=0.006
    )
    assert float(best["ROUGE-1 difference"]) == pytest.approx(100 - np.mean(values), abs=0.006)
    assert float(best["ROUGE-1 p"]) == pytest.approx(2 / 2**6, abs=0.02)  # all six documents favour it
    latex = (tmp_path / "out" / "table.tex").read_text()
    assert r"=best\_1.jsonl & 1 &  & \textbf{100.00}" in latex and r"$\pm$" in latex
    assert "--force" in command(*arguments, cwd=tmp_path, fails=True).stderr
    write_jsonl(tmp_path / "other.jsonl", [row | {"reference": "z"} for row in perfect])
    assert "another reference" in command("segre", "compare", "seed0", "other.jsonl", cwd=tmp_path, fails=True).stderr
