"""A run's records say what happened, and it replaces no file but its own."""

import json
import shutil

import pytest
import yaml

from runs import assert_same_run, column, kept
from segre_dist import UserError
from segre_dist.metrics import rouge
from segre_dist.model import folder as model_folder
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from segre_dist.report.run import write_run_report
from tiny import read_jsonl, write_jsonl

MINE = '{"note": "my own"}\n'


def saved(folder):
    return yaml.safe_load((folder / "config.yaml").read_text())


def test_a_finished_run_keeps_the_settings_that_it_used(go, data):
    folder = go("train.steps=2")
    before = (folder / "config.yaml").read_text()
    go("train.steps=2", "train.precision=bfloat16", "decode.beams=5", "train.save_every=7")
    with pytest.raises(UserError, match="has made 2 updates, and these settings ask for 1"):
        go("train.steps=1")
    with pytest.raises(UserError, match="validation data's hash was None"):
        go("train.steps=2", f"data.validation={data}")
    assert (folder / "config.yaml").read_text() == before
    go("train.steps=2", "train.precision=bfloat16", "decode.beams=5", f"data.test={data}", goal="test")
    assert (saved(folder)["decode"]["beams"], saved(folder)["train"]["precision"]) == (5, "float32")
    assert json.loads((folder / "scores.json").read_text())["stamp"]["train.precision"] == "bfloat16"


def test_a_longer_run_records_the_schedule_that_it_kept(go, tmp_path):
    settings = ["train.lr=null", "train.warmup=null", "objective.name=mle"]
    go(*settings, "train.steps=2")
    folder = go(*settings, "train.steps=20")
    for name in ("run", "fresh"):
        run(load_config(str(folder / "config.yaml"), [f"output_dir={tmp_path / name}"]), "train")
    assert_same_run(folder, tmp_path / "fresh")
    assert len(column(go(*settings, "train.steps=21"), "lr")) == 21


def test_a_stopped_run_that_is_cut_short_validates_its_last_step(go, data, stop_after):
    settings = [f"data.validation={data}", "validation.step_0_competes=false"]
    stop_after(2, *settings)
    folder, fresh = (go(*settings, "train.steps=2", name=name) for name in ("run", "fresh"))
    assert kept(folder) == kept(fresh) and column(folder, "step") == [1, 2]


def test_more_training_takes_the_old_scores_out_of_the_report(go, data):
    settings = [f"data.test={data}", "objective.name=mle"]
    folder = go(*settings, "train.steps=1", goal="test")
    old = {name: (folder / name).read_bytes() for name in ("predictions.jsonl", "scores.json")}
    (folder / "report" / "notes.txt").write_text(MINE)
    (folder / "model" / "README.md").write_text(MINE)
    go(*settings, "train.steps=2")
    assert not any((folder / name).exists() for name in [*old, "report/scores.csv", "report/documents.jsonl"])
    assert (folder / "report" / "notes.txt").read_text() == (folder / "model" / "README.md").read_text() == MINE
    for name, content in old.items():
        assert (folder / f"{name}.1.old").rename(folder / name).read_bytes() == content
    page = write_run_report(folder).read_text()
    assert "of an earlier model" in page and "ROUGE-1" not in page


def test_predictions_that_were_replaced_are_named_and_kept(go, data):
    folder = go(*(settings := [f"data.test={data}", "train.steps=0"]), goal="test")
    rows = read_jsonl(path := folder / "predictions.jsonl")
    write_jsonl(path, rows[:2])
    assert "is not what this run wrote" in write_run_report(folder).read_text()
    go(*settings, goal="test")
    assert (read_jsonl(path), read_jsonl(folder / "predictions.jsonl.1.old")) == (rows, rows[:2])


@pytest.mark.parametrize(
    "name",
    [
        *("predictions.jsonl", "metrics.jsonl", "report.html", "report/scores.csv", "scores.json", "training.json"),
        *("config.yaml", "candidates/manifest.json", "mle/metrics.jsonl", "mle/model/a", "predictions.unfinished.json"),
    ],
)
def test_a_users_file_with_the_name_of_an_output_stops_a_run(go, data, tmp_path, name):
    (path := tmp_path / "run" / name).parent.mkdir(parents=True)
    path.write_text(MINE)
    with pytest.raises(UserError, match=name.removesuffix("/a")):
        go(f"data.test={data}", "mle.steps=1", goal="test")
    assert path.read_text() == MINE and [x for x in (tmp_path / "run").rglob("*") if x.is_file()] == [path]


def test_neither_a_report_nor_a_checkpoint_takes_a_users_file(go):
    folder = go("train.steps=1")
    copy = shutil.copytree(folder / "checkpoints/step-000000001", folder / "checkpoints/step-000000001-copy")
    assert go("train.steps=2") and copy.exists()
    (folder / "report.html").write_text(MINE)
    with pytest.raises(UserError, match=r"would overwrite .*report\.html"):
        write_run_report(folder)


def test_overlap_stops_a_trained_run_too_and_is_stated(go, data, tmp_path):
    train = read_jsonl(data / "train.jsonl")
    settings = ["train.steps=1", f"data.validation={write_jsonl(tmp_path / 'v.jsonl', train[2:4])}"]
    assert "2 validation documents also stand in the training data" in (go(*settings) / "report.html").read_text()
    settings += [f"data.test={write_jsonl(tmp_path / 't.jsonl', train[:3])}"]
    with pytest.raises(UserError, match="3 of 3 test documents"):
        go(*settings, goal="test")
    folder = go(*settings, "data.overlap=keep", goal="test")
    wanted = {"test_in_train": 3, "validation_in_train": 2, "test_in_validation": 1}
    assert json.loads((folder / "scores.json").read_text())["overlap"] == wanted
    assert "3 test documents also stand in the training data" in write_run_report(folder).read_text()


def test_each_model_is_hashed_once_and_each_test_text_is_scored_once(go, bart, data, tmp_path, monkeypatch):
    calls = {"hash_weights": [], "rouge": []}
    for module, name in [(model_folder, "hash_weights"), (rouge, "rouge")]:
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *x, real=real, name=name: calls[name].append(x) or real(*x))
    model = f"model.name={shutil.copytree(bart, tmp_path / 'new')}"
    go(model, "mle.steps=1", "train.steps=1", f"data.test={data}", "decode.revisions=0", goal="test")
    assert (len(calls["hash_weights"]), len(calls["rouge"])) == (3, 5)
