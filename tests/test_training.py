import json
import shutil

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

from conftest import checkpoint_tensors
from runs import assert_same_run, column, kept, stored_files
from segre_dist import Summarizer, UserError
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.scores import evaluate
from segre_dist.model.folder import ModelFolder
from segre_dist.store.atomic import atomic_folder, recover_folder
from tiny import read_jsonl, save_bart


@pytest.mark.parametrize(("stop", "precision"), [(2, "float32"), (4, "float32"), (3, "bfloat16"), (3, "float16")])
def test_resuming_with_dropout_is_bit_for_bit(go, stop, precision):
    settings = [f"train.precision={precision}"]
    straight = go(*settings, "train.steps=6", name="straight")
    go(*settings, f"train.steps={stop}")
    assert_same_run(go(*settings, "train.steps=6"), straight)
    assert column(straight, "step") == [1, 2, 3, 4, 5, 6]
    assert column(straight, "documents_on_rank") == [4, 4, 4, 1, 4, 4]


def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path):
    folder = tmp_path / "model"
    with atomic_folder(folder) as partial:
        (partial / "old").touch()
    with pytest.raises(OSError, match="disk"), atomic_folder(folder) as partial:
        (partial / "new").touch()
        raise OSError("full disk")
    folder.rename(tmp_path / ".model.previous")  # where a kill between the two renames leaves it
    recover_folder(folder)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "old"]


def test_the_split_into_micro_batches_changes_nothing(go):
    settings = ["model.dropout=0", "train.activation_checkpointing=true"]
    whole, split = (go(*settings, f"train.micro_batch_tokens={size}", name=str(size)) for size in (10_000, 1))
    for name in ("loss", "grad_norm"):
        assert column(split, name) == pytest.approx(column(whole, name), rel=1e-5)
    assert_close(checkpoint_tensors(split), checkpoint_tensors(whole), atol=1e-4, rtol=0)


def test_bfloat16_tracks_float32_from_unrounded_master_weights(go, bart):
    go(goal="candidates")  # in fp32, so that both runs have the same pool
    settings = ["model.dropout=0", "train.lr=1e-5", "objective.momentum=0.99"]
    wide, narrow = go(*settings, name="wide"), go(*settings, "train.precision=bfloat16")
    assert column(narrow, "loss_nll_draft") == pytest.approx(column(wide, "loss_nll_draft"), rel=0.01)
    assert column(narrow, "loss") != column(wide, "loss")
    stored, start = checkpoint_tensors(narrow), ModelFolder.open(bart).load_weights()["shared"]
    assert {tensor.dtype for tensor in stored.values()} == {torch.float32}
    moved, averaged = ((stored[name] - start).abs().max() for name in ("weight/shared", "side/momentum.shared"))
    assert 0 < averaged < moved < 1e-4


def test_a_run_logs_everything_and_keeps_its_best_model(go, data, capsys):
    folder = go(f"data.validation={data}", f"data.test={data}", "validation.size=5", "validation.every=2", goal="test")
    rows = read_jsonl(folder / "metrics.jsonl")
    names = {"loss", "loss_er", "loss_nll_draft", "loss_nll_revision", "reward_semantic", "reward_lexical", "lr"}
    names |= {"weight_entropy", "grad_norm", "documents_per_second", "peak_memory_gb"}
    assert all(names <= set(row) for row in rows)
    reports = {0: rows[0]["validation_at_start"]} | {
        row["step"]: row["validation"] for row in rows if "validation" in row
    }
    assert list(reports) == [0, 2, 4, 5]
    assert [(x["documents"], len(x["revisions"])) for x in reports.values()] == [(5, 4)] * 4
    ways = [[way["reviser"] for way in report["tried"]] for report in reports.values()]
    assert ways == [["edit"]] + [["edit", "generate"]] * 3  # at step 0 the second encoder is new
    best = max(reports, key=lambda step: reports[step]["score"])
    assert (kept(folder)["step"], kept(folder)["validation"]) == (best, reports[best])

    tags = EventAccumulator(str(folder / "tensorboard")).Reload().Tags()
    assert {f"train/{name}" for name in names} | {"validation_rouge2/draft", "validation_words/revision_3"} <= set(
        tags["scalars"]
    )
    assert "samples/1/text_summary" in tags["tensors"]

    tests, predictions = read_jsonl(data / "test.jsonl"), read_jsonl(folder / "predictions.jsonl")
    summaries = Summarizer.from_pretrained(folder / "model", "float32").summarize([row["document"] for row in tests])
    assert [(row["id"], row["prediction"], row["reference"]) for row in predictions] == [
        (row["id"], summary.text, row["summary"]) for row, summary in zip(tests, summaries, strict=True)
    ]
    wanted = evaluate([Prediction(row["prediction"], [row["reference"]]) for row in predictions])
    assert json.loads((folder / "scores.json").read_text())["rouge1"] == wanted["rouge1"]
    assert yaml.safe_load((folder / "config.yaml").read_text())["validation"]["size"] == 5
    said = capsys.readouterr()
    assert "peaks at 0.00141 on step 2" in said.err and "training 5/5, loss" in said.err and "\x1b" not in said.err
    assert all(part in said.out for part in ("draft:", "before training", "tensorboard --logdir"))
    assert ("revision 1:" in said.out) == (reports[best]["chosen_revisions"] > 0)


def test_step_0_competes_and_a_collapse_is_reported(go, data, tmp_path, capsys):
    """A model that has learnt something is then wrecked by a huge rate."""
    settings = [
        f"data.validation={data}/train.jsonl",
        "objective.name=mle",
        f"model.name={save_bart(tmp_path / 'new', spread=0.05, eos_bias=0)}",
    ]
    good = go(*settings, "train.steps=200", "train.lr=0.05", "train.warmup=20", "validation.every=200", name="good")
    assert kept(good)["step"] == 200
    capsys.readouterr()
    folder = go(
        *settings,
        f"model.name={good / 'model'}",
        "train.lr=9",
        "train.steps=50",
        "validation.every=1",
        "validation.patience=3",
    )
    said = capsys.readouterr().err
    assert (
        "ended below its start" in said
        and "stopped early at step 3" in said
        and "the same for several documents" in said
    )
    assert (kept(folder)["step"], column(folder, "step")) == (0, [1, 2, 3])
    assert ModelFolder.open(folder / "model").digest() == ModelFolder.open(good / "model").digest()


def test_without_validation_the_last_model_is_kept(go):
    folder = go("model.revision_memory=draft", "decode.revisions=2", "decode.beams=1", "data.lowercase=true")
    model, stored = ModelFolder.open(folder / "model"), checkpoint_tensors(folder)
    assert all(tensor.equal(stored[f"weight/{name}"]) for name, tensor in model.load_weights().items())
    assert (model.spec.revision_memory, model.generation["revisions"], model.generation["num_beams"]) == ("draft", 2, 1)
    upper, lower = Summarizer.from_pretrained(folder / "model", "float32").summarize(["AB CD", "ab cd"], batch_size=1)
    assert upper == lower
    with pytest.raises(UserError, match="lower-cased"):
        go(f"model.name={folder / 'model'}", name="next")
    again = [f"model.name={folder / 'model'}", "data.lowercase=true", "train.steps=0"]
    with pytest.raises(UserError, match="revision_memory=draft"):
        go(*again, name="next")
    assert ModelFolder.open(go(*again, "model.revision_memory=draft", name="next") / "model").digest() == model.digest()


def test_custom_starts_with_mle_and_takes_lengths_from_the_data(go, recipe, data, capsys):
    recipe.write_text("base: custom\n" + recipe.read_text())
    folder = go(f"data.validation={data}", "mle.epochs=2", "train.epochs=1")
    assert (len(column(folder / "mle", "loss_nll")), len(column(folder, "loss_er"))) == (8, 4)
    stamp = json.loads((folder / "candidates" / "manifest.json").read_text())["stamp"]
    assert stamp["the starting model's hash"] == ModelFolder.open(folder / "mle" / "model").digest()
    lengths = sorted(len(row["summary"]) + 2 for row in read_jsonl(data / "train.jsonl"))
    assert lengths[0] <= stamp["decode.min_length"] <= lengths[1] and stamp["decode.max_length"] == lengths[-1] + 1
    assert (
        f"decode.min_length={stamp['decode.min_length']} decode.max_length={stamp['decode.max_length']}"
        in capsys.readouterr().err
    )


def test_a_rerun_does_only_what_has_changed(go, data):
    settings = [f"data.test={data}", f"data.validation={data}", "mle.steps=2"]
    folder = go(*settings, goal="test")
    shutil.rmtree(folder / "checkpoints")

    def rewritten(*changes):
        before = {path: path.stat().st_mtime_ns for path in stored_files(folder)}
        go(*settings, *changes, goal="test")
        changed = (path for path in stored_files(folder) if before.get(path) != path.stat().st_mtime_ns)
        return {path.relative_to(folder).parts[0] for path in changed}

    always = {"report.html", "report"}
    assert rewritten() == always
    assert rewritten("decode.beams=3", "decode.max_length=9") == always | {
        "predictions.jsonl",
        "scores.json",
        "config.yaml",
        "model",  # whose card has the scores
    }
    assert max(len(row["versions"][0]["tokens"]) for row in read_jsonl(folder / "predictions.jsonl")) <= 8
    with pytest.raises(UserError, match="has no checkpoint"):
        go(*settings, "train.steps=9")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["seed=1"], "seed was 0 and is now 1"),
        (["objective.er_weight=2"], r"objective\.er_weight was 1\.0 and is now 2\.0"),
        (["data.limit.train=9"], "training data's hash"),
        (["train.steps=9", "decode.beams=4"], r"decode\.beams was 2 and is now 4"),
        (["mle.steps=1"], "holds another run"),
    ],
)
def test_another_run_cannot_take_over_a_folder(go, data, changes, message):
    folder = go(f"data.validation={data}", "train.steps=1")
    before = {path: path.read_bytes() for path in stored_files(folder)}
    with pytest.raises(UserError, match=message):
        go(f"data.validation={data}", "train.steps=1", *changes)
    assert {path: path.read_bytes() for path in stored_files(folder)} == before


def test_a_users_own_model_folder_is_never_replaced(go, bart, tmp_path):
    for name, model in {"stock": bart, "copied": go("train.steps=1") / "model"}.items():
        shutil.copytree(model, tmp_path / name / "model")
        with pytest.raises(UserError, match="would replace"):
            go(name=name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.max_source_length=129", "exceeds the 128 positions"),
        ("decode.max_length=500", "exceeds the 128 positions"),
        ("data.test=missing.jsonl", "no file or folder"),
        ("engine=zero2", "needs a launcher"),
    ],
)
def test_mistakes_are_found_before_weights_load(go, bart, tmp_path, change, message):
    weightless = shutil.copytree(bart, tmp_path / "weightless", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match=message):
        go(f"model.name={weightless}", change)


def test_the_log_has_the_speed_and_a_trace_is_one_setting(go):
    folder = go("train.profile=1", "objective.name=mle")
    for row in read_jsonl(folder / "metrics.jsonl"):
        assert row["tokens_per_second"] > row["documents_per_second"] and 0 < row["data_wait_seconds"] < 1
    events = json.loads((folder / "tensorboard" / "updates.pt.trace.json").read_text())["traceEvents"]
    assert sum(event["name"].startswith("Optimizer.step") for event in events) == 1
