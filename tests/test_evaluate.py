"""`segre evaluate` as a user calls it."""

import json

import pytest
from typer.testing import CliRunner

from conftest import command
from segre_dist.cli.commands import app
from segre_dist.errors import UserError
from tiny import read_jsonl, write_jsonl

REFERENCES = ["a b c d", "e f", "g h"]
TEXTS = ["a b c d", "", "g x"]  # ROUGE-1 is 100, 0 and 50


def evaluate(*arguments):
    done = CliRunner().invoke(app, ["evaluate", *map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


@pytest.fixture
def lines(tmp_path):
    def lines(name, texts, start="", between="\n", end="\n"):
        (tmp_path / name).write_bytes((start + between.join(texts) + end).encode())
        return tmp_path / name

    return lines


@pytest.fixture
def predictions(tmp_path):
    rows = [
        dict(id=n, document="a b g", prediction=text, reference=wanted, versions=[dict(text="a"), dict(text=text)])
        for n, (text, wanted) in enumerate(zip(TEXTS, REFERENCES, strict=True))
    ]
    return write_jsonl(tmp_path / "predictions.jsonl", rows)


def test_the_table_has_a_row_for_each_revision_and_is_the_same_in_every_process(predictions, lines):
    arguments = ["segre", "evaluate", predictions, "--metrics", "ROUGE, levenshtein", "--baseline", lines("b", TEXTS)]
    first, second = (command(*arguments).stdout for _ in range(2))
    rows = [line.split()[:4] for line in first.splitlines()]
    assert first == second and ["revision", "1", "50.00", "+-50.00"] in rows and "tokens:ptb" in first
    assert ["revision", "1", "+0.00", "+-0.00"] in rows and ["draft", "13.33"] in [row[:2] for row in rows]


def test_json_and_the_file_hold_every_number(predictions, tmp_path):
    found = evaluate(predictions, "--metrics", "rouge,novelty,repetition", "--output", tmp_path / "each.jsonl")
    assert (found["rouge1"], found["intervals"]["rouge1"], found["words"]) == (50, [0, 100], 2)
    assert found["novel1"] == pytest.approx(100 / 3) and found["revisions"][0]["novel1"] == found["repeated1"] == 0
    assert set(found["signatures"]) == {"rouge", "length", "novelty", "repetition", "interval"}
    assert "stem:porter+wordnet-2.0" in found["signatures"]["rouge"]
    assert found["hashes"]["predictions"] != found["hashes"]["references"] and "segre-dist" in found["packages"]
    each = read_jsonl(tmp_path / "each.jsonl")
    assert [(row["id"], row["rouge1"]) for row in each] == [("0", 100), ("1", 0), ("2", 50)]
    assert [row["revisions"][0]["rouge1"] for row in each] == pytest.approx([40, 0, 0])


def test_a_baseline_is_matched_by_id(predictions, tmp_path):
    rows = [row | {"prediction": row["reference"]} for row in reversed(read_jsonl(predictions))]
    found = evaluate(predictions, "--baseline", write_jsonl(tmp_path / "other.JSONL", rows))
    assert found["baseline"]["rouge1"] == 100 and found["differences"]["rouge1"]["value"] == -50
    assert found["differences"]["rouge1"]["p"] == pytest.approx(0.5, abs=0.05)  # 2 of 4 ways to swap two documents
    unnamed = [{key: row[key] for key in ("prediction", "reference")} for row in rows]
    with pytest.raises(UserError, match=r"other.jsonl:1 has another reference than .*predictions.jsonl:1"):
        evaluate(predictions, "--baseline", write_jsonl(tmp_path / "other.jsonl", unnamed))
    with pytest.raises(UserError, match="3 documents, and the baseline has 2"):
        evaluate(predictions, "--baseline", write_jsonl(tmp_path / "other.jsonl", rows[:2]))


@pytest.mark.parametrize("saved", [{}, dict(start="\ufeff"), dict(between="\r\n"), dict(end=""), dict(end="\n\n \n")])
def test_parallel_text_however_it_is_saved(lines, saved):
    for first, second in [(saved, {}), ({}, saved)]:
        found = evaluate(lines("out", TEXTS, **first), "--references", lines("ref", REFERENCES, **second))
        assert (found["rouge1"], found["documents"], found["predictions_without_words"]) == (50, 3, 1)


def test_parallel_text_with_more_references_documents_and_sentence_marks(lines):
    out, first = lines("out", ["c d<n>a b", "e\u2028f\rg"]), lines("1", ["<t> a b </t> <t> c d </t>", "e f g"])
    assert evaluate(out, "--references", first)["rougeLsum"] == 100
    more = ["--references", lines("2", ["", "x y z"]), "--documents", lines("in", ["a b", "e f g"])]
    found = evaluate(out, "--references", first, *more, "--metrics", "rouge,novelty")
    assert (found["rouge1"], found["novel1"]) == (75, 25)


def test_bad_input_is_named(predictions, lines, tmp_path):
    out, ref, before = lines("out", TEXTS), lines("ref", REFERENCES), predictions.read_bytes()
    (tmp_path / "latin").write_bytes(b"a\nb\n\xe9\n")
    bare = write_jsonl(tmp_path / "bare.jsonl", [dict(prediction="a", reference="a")])
    version = dict(text="a", tokens=[5], logprobs=[0.9])
    odd = write_jsonl(tmp_path / "odd.jsonl", [dict(prediction="a", reference="a", versions=[version])])
    for arguments, message in [
        ([lines("long", [*TEXTS, "x"]), "--references", ref], "long has 4 lines for 3 references"),
        ([lines("short", TEXTS[:2]), "--references", ref], "short has 2 lines for 3 references"),
        ([out, "--references", lines("cr", REFERENCES, between="\r")], "3 lines for 1 references.*LF"),
        ([out, "--references", lines("none", [])], "none holds no references"),
        ([ref, "--references", out], "out:2: the reference is blank"),
        ([tmp_path / "latin", "--references", ref], "latin:3: the text is not UTF-8"),
        ([out, "--references", ref, "--documents", predictions], "holds JSON Lines"),
        ([out], "out:1: not valid JSON.*--references"),
        ([out, "--references", ref, "--metrics", "novelty"], "out:1: novelty needs the document"),
        ([out, "--references", ref, "--metrics", "ece"], "out:1: ece needs .* logprobs"),
        ([bare, "--metrics", "bertscore,novelty"], "bare.jsonl:1: no field 'document'"),
        ([predictions, "--metrics", "all"], "predictions.jsonl:1: no field 'tokens'"),
        ([odd, "--metrics", "ece"], r"odd.jsonl:1: .* log-probability \(0 or less\)"),
        ([predictions, "--metrics", "rouge,bert_score"], "Did you mean bertscore"),
        ([bare, "--baseline", predictions, "--output", predictions], "would overwrite an input"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(*arguments)
    assert predictions.read_bytes() == before
