"""Faithfulness and plain functions of texts, as metrics and as rewards."""

import json
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import pipeline

from conftest import command
from runs import column
from segre_dist import UserError
from segre_dist.metrics.faithfulness import Entailment
from segre_dist.report.run import write_run_report
from tiny import save_classifier, write_jsonl

FIRST, SECOND = (
    "The river rose over the night. Two bridges were closed by the town.",
    "Crews moved forty families to a school.",
)
MINE = """
def brevity(document, candidate, references):
    return -abs(len(candidate) - len(references[0])) / len(document or "x")

def constant(document, candidate, references):
    return 1

def nothing(document, candidate, references):
    return None
"""


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return str(save_classifier(tmp_path_factory.mktemp("classifier")))


@pytest.fixture(scope="module")
def entailment(classifier):
    return Entailment(classifier)


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "of_texts.py").write_text(MINE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("of_texts", None)


def test_each_sentence_takes_its_best_chunk_by_the_pipeline_of_transformers(classifier, tmp_path):
    stock, claims = pipeline("text-classification", classifier, top_k=None), ["It rose.", "Nobody was moved."]

    def entailed(chunk, claim):
        return {x["label"]: x["score"] for x in stock([{"text": chunk, "text_pair": claim}])[0]}["entailment"]

    wanted = 100 * np.mean([max(entailed(chunk, claim) for chunk in (FIRST, SECOND)) for claim in claims])
    rows = [dict(document=f"{FIRST} {SECOND}", prediction=text, reference="a") for text in (" ".join(claims), "")]
    flags = ["--metrics", "faithfulness", "--faithfulness-model", classifier, "--json"]
    found = json.loads(command("segre", "evaluate", write_jsonl(tmp_path / "p.jsonl", rows), *flags).stdout)
    assert found["faithfulness"] == pytest.approx(wanted / 2, rel=1e-4)


@given(st.lists(st.text("ab ", min_size=1, max_size=250), max_size=6))
def test_chunks_fit_and_lose_no_letter(entailment, sentences):
    document = "".join(f"A{one}b. " for one in sentences)
    chunks = entailment.chunks(document)
    assert "".join(chunks).replace(" ", "") == document.replace(" ", "") and max(map(len, chunks)) <= 96 + len(
        sentences
    )


def test_a_text_that_spells_a_control_token_is_scored(entailment):
    assert all(0 < p < 1 for own in entailment.sentences("A </s> b <mask>.", ["C </s>.", "D."]) for _, p in own)


def test_another_classifier_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"no entailment classifier\. Its labels are happy, sad"):
        Entailment(str(save_classifier(tmp_path, ["happy", "sad"])))


def test_the_report_lists_doubted_sentences(tmp_path, monkeypatch):
    save_classifier(tmp_path / "facebook" / "bart-large-mnli", ["entailment", *"abcdefgh"])
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "predictions.jsonl", [dict(id="x", document=FIRST, prediction="It <b>fell.", reference="a")])
    page = write_run_report(tmp_path, ["faithfulness"]).read_text()
    assert "of the 1 sentences that the entailment model doubts" in page and "<b>fell" not in page


@pytest.mark.usefixtures("mine")
def test_a_function_is_a_metric(tmp_path):
    from segre_dist.cli.scoring import evaluate

    rows = [dict(document="abcd", prediction="abc", reference=["a", "b"]), dict(prediction="a", reference="ab")]
    evaluate(write_jsonl(tmp_path / "p.jsonl", rows), "of_texts:brevity", output=tmp_path / "each.jsonl")
    assert [json.loads(x)["of_texts:brevity"] for x in (tmp_path / "each.jsonl").read_text().splitlines()] == [-0.5, -1]
    with pytest.raises(UserError, match="must return a finite number, and gave None"):
        evaluate(tmp_path / "p.jsonl", "of_texts:nothing")


@pytest.mark.usefixtures("mine")
def test_rewards_add_up_with_their_weights(go, classifier):
    def reward(rewards, rate=1):
        settings = ["train.steps=1", f"objective.faithfulness_model={classifier}", f"objective.draft_rate={rate}"]
        return column(go(*settings, f"objective.rewards={rewards}", name=f"{len(rewards)}-{rate}"), "reward_texts")[0]

    alone = reward("faithfulness")
    assert 0 < alone < 1 and reward("faithfulness=0.5, of_texts:constant=3") == pytest.approx(alone / 2 + 3)
    assert reward("of_texts:constant", rate=0) == 0  # a revision earns its gain over the draft


@pytest.mark.usefixtures("mine")
@pytest.mark.parametrize("online", [[], ["candidates.refresh_every=1"]])
def test_a_reward_reorders_a_ranking_and_its_code_is_part_of_the_run(go, tmp_path, online):
    settings = ["objective.name=brio", "train.steps=1", *online]
    given = {"plain": "null", "same": "of_texts:constant", "other": "of_texts:brevity=99"}
    plain, same, other = (
        column(go(*settings, f"objective.rewards={x}", name=name), "loss_rank") for name, x in given.items()
    )
    assert plain == same != other
    (tmp_path / "of_texts.py").write_text(MINE.replace("return 1", "return 2"))
    with pytest.raises(UserError, match="the code of of_texts"):
        go(*settings, "objective.rewards=of_texts:constant", name="same")
