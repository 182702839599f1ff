"""The metrics that need no model, and the intervals and tests over them."""

import math
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import TER
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from conftest import command
from segre_dist.errors import UserError
from segre_dist.metrics import bootstrap, calibration, ter
from segre_dist.metrics.bootstrap import Column
from segre_dist.metrics.levenshtein import distance
from segre_dist.metrics.ngrams import novelty, repetition
from segre_dist.metrics.predictions import Choices, Prediction
from segre_dist.metrics.scores import score
from segre_dist.metrics.settings import Settings

PIECES = ["<s>", "</s>", *(space + sign for space in ("", "Ġ") for sign in "abcdefghixA.")]


@pytest.fixture
def letters(tmp_path):
    """A model folder in whose vocabulary each letter is a word, as a BART writes words."""
    tokenizer = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(PIECES)}))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(PIECES[:2])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def written(pieces, probabilities, *references):
    tokens = tuple(PIECES.index(piece) for piece in ["<s>", *pieces.split(), "</s>"])
    text, logprobs = pieces.replace(" ", "").replace("Ġ", " "), tuple(map(math.log, [1, *probabilities, 0.5]))
    return Prediction(text, references, [text], choices=[Choices(tokens, logprobs)], where="p:1")


def calibrated(model, *predictions):
    found = score(predictions, ["ece"], Settings(model=str(model))).final
    return [found[key].value for key in ("ece", "accuracy", "confidence")]


def test_ece_of_a_case_worked_by_hand(letters):
    """
    reference   a b c   d e f g h i
    output      h i a b c x d e g       "h i" shifts to the end, x is inserted, and f is deleted
    correct     1 1 1 1 1 0 1 1 0       g matches, but follows the deletion

    bin 9: h .95, i .91, g 1.0    |2 - 2.86| = .86
    bin 6: a .62, x .68           |1 - 1.30| = .30
    bin 3: b .35, c .31           |2 - 0.66| = 1.34
    bin 0: d .05                  |1 - 0.05| = .95
    bin 8: e .85                  |1 - 0.85| = .15
    """
    assert ter.label(list(b"hiabcxdeg"), list(b"abcdefghi")) == (3, [1, 1, 1, 1, 1, 0, 1, 1, 0])
    probabilities = [0.95, 0.91, 0.62, 0.35, 0.31, 0.68, 0.05, 0.85, 1.0]
    one = written("h Ġi Ġa Ġb Ġc Ġx Ġd Ġe Ġg", probabilities, "a b c d e f g h i")
    assert calibrated(letters, one) == pytest.approx([3.60 / 9, 7 / 9, 5.72 / 9])


def test_ece_pools_the_tokens_of_all_documents(letters):
    right, wrong, empty = written("a Ġb Ġc", [0.75] * 3, "x", "a b\nc"), written("x", [0.75], "a"), written("", [], "a")
    assert calibrated(letters, right, wrong, empty) == pytest.approx([0, 0.75, 0.75])


def test_ece_minds_case_unless_the_model_has_none_and_never_minds_spacing(letters):
    one = written("a Ġb .", [0.5] * 3, "A b .")
    assert calibrated(letters, one)[1] == pytest.approx(2 / 3)
    (letters / "config.json").write_text('{"segre": {"lowercase": true}}')
    assert calibrated(letters, one)[1] == 1


def test_ece_refuses_tokens_of_another_vocabulary(letters, bart):
    with pytest.raises(UserError, match=r"p:1: .* do not spell the text.*--model"):
        calibrated(bart, written("a Ġb", [0.5, 0.5], "a b"))


@given(*[st.lists(st.integers(0, 6), max_size=16)] * 2)
def test_ter_takes_as_many_edits_as_sacrebleu(output, reference):
    found = ter.label(output, reference)
    wanted = TER().sentence_score(" ".join(map(str, output)), [" ".join(map(str, reference))])
    assert found.edits == wanted.num_edits and len(found.correct) == len(output)
    assert all(token in reference for token, correct in zip(output, found.correct, strict=True) if correct)


def test_levenshtein_to_the_nearest_reference_and_between_versions():
    assert [distance("kitten", "sitting"), distance("a  b\n", "a b"), distance("", "a")] == [3 / 7, 0, 1]
    rows = [Prediction("abcd", ["wxyz", "abcd"], ["axyd", "abyd", "abcd"]), Prediction("b", ["a"], ["a", "b"])]
    found = [{key: column.value for key, column in row.items()} for row in score(rows, ["levenshtein"]).rows.values()]
    assert [row["levenshtein"] for row in found] == [0.25, 0.625, 0.5]
    assert [row.get("levenshtein_previous") for row in found] == [None, 0.625, 0.125]


def test_novel_and_repeated_ngrams_worked_by_hand():
    # New are: dog, of 4 words; "the dog" and "sat the", of 4 bigrams; all but the first of 3 trigrams.
    assert novelty("The cat sat, the dog.", "the cat\nsat down") == pytest.approx([25, 50, 200 / 3, 100])
    assert repetition("a b a b a") == pytest.approx([60, 50, 100 / 3, 0])
    assert novelty("", "a") == repetition("") == [0, 0, 0, 0]


def test_an_interval_is_seeded_and_near_that_of_normal_theory():
    values = np.random.default_rng(0).normal(40, 10, 400)
    first, again, other = (bootstrap.estimates({"x": Column.mean_of(values)}, seed)["x"] for seed in (0, 0, 1))
    assert first == again != other and first.value == other.value == pytest.approx(values.mean())
    half = 1.96 * values.std() / 20
    assert [first.value - first.low, first.high - first.value] == pytest.approx([half, half], rel=0.12)


def test_the_paired_test_agrees_with_all_sign_flips_and_sees_through_shared_noise():
    gaps, base = np.array([3, 1, -1, 2, 4, -2, 1, 2.5]), np.arange(8) * 100.0
    exact = np.mean([abs(gaps @ signs) >= gaps.sum() for signs in product([1, -1], repeat=8)])
    one, other = Column.mean_of(base + gaps), Column.mean_of(base)
    found = bootstrap.differences({"gap": (one, other), "none": (one, one)})
    assert found["gap"].p == pytest.approx(exact, abs=0.03) and found["gap"].value == pytest.approx(gaps.mean())
    assert gaps.min() < found["gap"].low < gaps.mean() < found["gap"].high < gaps.max()
    assert found["none"] == (0, 0, 0, 1)
    assert bootstrap.differences({0: (Column.mean_of([9.0]), Column.mean_of([1.0]))})[0].p == 1


def test_an_interval_of_ece_resamples_documents_and_pools_again():
    """One document is all right and one all wrong, at confidence 0.5: together 0, and either twice 0.5."""
    sums = np.array([calibration.binned([0.5] * 4, [correct] * 4) for correct in (True, False)])
    assert bootstrap.estimates({0: Column(sums, calibration.ece)})[0] == (0, 0, 0.5)


def test_scoring_and_reporting_do_not_load_torch():
    modules = "segre_dist.cli, segre_dist.metrics.output, segre_dist.metrics.calibration, segre_dist.report.run"
    loaded = command(sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)").stdout.split()
    assert "segre_dist.report.run" in loaded and not {"torch", "transformers"} & set(loaded)
