import json

import pytest

from conftest import FIXTURES, command
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.rouge import rouge
from segre_dist.metrics.scores import evaluate
from segre_dist.metrics.sentences import split_sentences
from segre_dist.metrics.stemmer import stem
from segre_dist.metrics.words import ascii_words, ptb_words, unicode_words
from tiny import read_jsonl, write_jsonl

METRICS = ["rouge1", "rouge2", "rougeLsum"]


def test_each_pair_equals_the_perl_script():
    """The texts are model-written or random. tests/oracles/perl_rouge.py added the scores."""
    for row in read_jsonl(FIXTURES / "perl_rouge.jsonl"):
        references = row["reference"] if isinstance(row["reference"], list) else [row["reference"]]
        found = rouge(row["prediction"], references, split=False)
        assert found == pytest.approx([100 * row[metric] for metric in METRICS], abs=1e-6), row


def test_raw_text_scores_as_it_does_after_the_tools_that_papers_use():
    """The texts are model-written. tests/oracles/paper_rouge.py added the scores."""
    for row in read_jsonl(FIXTURES / "paper_rouge.jsonl"):
        found = evaluate([Prediction(row["prediction"], [row["reference"]])])
        assert [found[metric] for metric in METRICS] == pytest.approx([100 * row[metric] for metric in METRICS]), row


def test_prepared_text_is_not_tokenised_again():
    prepared = "mr. lee ( 41 ) did n't pay -LRB- 1.5m -RRB- , he said ."
    assert ptb_words(prepared) == ascii_words(prepared)
    raw = [Prediction("It isn't (so).", ["it isn t so"])]
    assert evaluate(raw, split=False)["rouge1"] == evaluate(raw, tokenizer="ascii")["rouge1"] == 100
    assert evaluate(raw)["rouge1"] < 100


def test_words_of_other_scripts():
    assert unicode_words("नमस्ते, दुनिया। 東京は333m。 STRASSE Straße").split() == [
        *("नमस्ते", "दुनिया", "東", "京", "は", "333m", "strasse", "strasse")
    ]
    assert unicode_words("cafe\u0301") == unicode_words("CAFÉ") == "café"


def test_references_in_another_script_get_the_unicode_tokenizer():
    same = evaluate([Prediction("नमस्ते दुनिया", ["नमस्ते दुनिया"])])
    assert [same[metric] for metric in METRICS] == [100, 100, 100] and "tokens:unicode" in same["signature"]
    # All 6 letters match, 4 of the 5 bigrams do, and each sentence is found whole.
    swapped = evaluate([Prediction("下雨了。路封闭。", ["路封闭。下雨了。"])])
    assert [swapped[key] for key in [*METRICS, "words"]] == pytest.approx([100, 80, 100, 6])


def test_stems_of_the_script():
    wanted = dict(agreement="agreem", accidental="accid", professional="profess", dying="die", hoping="hope")
    wanted |= dict(studied="study", study="studi", studies="studi", were="be", was="was", controlled="control")
    assert {word: stem(word) for word in wanted} == wanted


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee met the U.S. envoy at 9 a.m. on Monday.", "It cost $3.5 million!", '"Why?"'],
        ["the mill will close .", "unions asked for talks ."],
        ["One sentence"],
    ],
)
def test_raw_text_scores_as_if_its_sentences_were_marked(sentences):
    assert split_sentences(" ".join(sentences)) == sentences
    reference = ["\n".join(reversed(sentences))]
    assert rouge(" ".join(sentences), reference) == rouge("\n".join(sentences), reference)


def test_without_splitting_a_line_is_one_sentence():
    assert [
        rouge("Rain fell. Roads shut.", ["Roads shut. Rain fell."], split).rougeLsum for split in (True, False)
    ] == [100, 50]


def test_a_document_that_stopped_early_counts_in_later_revisions():
    scores = evaluate([Prediction("a", ["a"], ["a", "a"]), Prediction("b", ["b"], ["x", "y", "b"])])
    assert [row["rouge1"] for row in scores["revisions"]] == [50, 50, 100]
    assert scores["rouge1"] == 100


def test_the_command_counts_text_without_words_and_keeps_it_in_the_mean(tmp_path):
    rows = [dict(prediction=p, reference=r) for p, r in [("a b", ["a b"]), ("", "a"), ("नमस्ते", "नमस्ते"), ("a b", "a b")]]
    done = command("segre", "evaluate", write_jsonl(tmp_path / "p.jsonl", rows), "--json", "--tokenizer", "ptb")
    assert [json.loads(done.stdout)[metric] for metric in METRICS] == [50, 50, 50]
    assert "2 of 4 predictions" in done.stderr and "1 of 4 references" in done.stderr
    assert "75.00" in command("segre", "evaluate", tmp_path / "p.jsonl").stdout  # by default the Hindi counts


@pytest.mark.parametrize(
    ("name", "published"), [("brio_xsum", [49.07, 25.59, 40.40]), ("pointer_gen_cov_cnndm", [39.53, 17.28, 36.38])]
)
def test_published_scores(real_data, name, published):
    scores = json.loads(command("segre", "evaluate", real_data / "system_outputs" / f"{name}.jsonl", "--json").stdout)
    assert [scores[metric] for metric in METRICS] == pytest.approx(published, abs=0.01)
