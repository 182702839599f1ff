"""The report of a run."""

import csv
import json
import os
import shutil

import pytest

from conftest import FIXTURES, command
from segre_dist.errors import UserError
from segre_dist.report.diff import Diff
from segre_dist.report.run import write_run_report
from test_report_parts import Parsed
from tiny import read_jsonl, write_jsonl

HOSTILE = "=SUM(A1) rose 5% & <script>document.body.remove()</script>"


def table(folder, name):
    with (folder / "report" / f"{name}.csv").open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def plots(folder):
    return {path.stem for path in (folder / "report").glob("*.svg")}


@pytest.fixture
def stored(tmp_path):
    """The small files of `segre run demo`, as release 0.1.0 wrote them."""
    return shutil.copytree(FIXTURES / "run_0.1.0", tmp_path / "run")


@pytest.fixture
def hostile(stored):
    rows = read_jsonl(stored / "predictions.jsonl")
    rows[0]["versions"][-1]["text"] = rows[0]["prediction"] = rows[0]["id"] = HOSTILE
    write_jsonl(stored / "predictions.jsonl", rows)
    return stored


def test_a_whole_run_has_every_part_and_agrees_with_evaluate(go, data):
    folder = go("train.steps=2", "decode.revisions=1", f"data.validation={data}", f"data.test={data}", goal="test")
    assert str(folder / "report.html") in command("segre", "report", folder).stdout
    assert plots(folder) >= {
        "scores",
        "training_loss",
        "training_reward",
        "training_validation",
        "reliability",
        "novelty",
    }
    done = command("segre", "evaluate", folder / "predictions.jsonl", "--metrics", "rouge,ece,novelty", "--json")
    found = json.loads(done.stdout)
    assert found["rouge1"] == json.loads((folder / "scores.json").read_text())["rouge1"]
    for name, column, key in [
        ("scores", "ROUGE-1", "rouge1"),
        ("calibration", "ECE", "ece"),
        ("novelty", "novel 1-grams", "novel1"),
    ]:
        for row, wanted in zip(table(folder, name)[:2], found["revisions"], strict=True):
            shown = [float(row[column + end]) for end in ("", " low", " high")]
            assert shown == pytest.approx([wanted[key], *wanted["intervals"][key]], abs=0.0051)


def test_a_run_of_the_first_release(stored):
    page = write_run_report(stored).read_text()
    assert [row["ROUGE-1"] for row in table(stored, "scores")] == ["51.98", "51.98"]
    assert [row["model"] for row in table(stored, "training_validation")] == ["kept", "", ""]
    settings = {row["setting"]: row["value"] for row in table(stored, "settings")}
    assert (settings["test.decode.beams"], settings["test.packages.segre-dist"]) == ("4", "0.1.0")
    assert "Calibration is left out" in page and "mle_loss" in plots(stored)
    assert write_run_report(stored).read_text() == page

    quality = {
        row["id"]: row["rouge1"] + row["rouge2"] + row["rougeLsum"]
        for row in read_jsonl(stored / "report" / "documents.jsonl")
    }
    best, worst, drawn = (
        [row["id"] for row in table(stored, f"cases_{kind}") if row["id"]] for kind in ("best", "worst", "random")
    )
    assert [*best, *sorted(drawn, key=quality.get, reverse=True), *worst[::-1]] == sorted(quality, key=quality.get)[
        ::-1
    ]


def test_a_run_without_a_test_set_shows_validation_samples(stored):
    for name in ("predictions.jsonl", "scores.json"):
        (stored / name).unlink()
    assert "decoded no test set" in write_run_report(stored).read_text()
    assert [row["version"] for row in table(stored, "cases_validation")[:3]] == ["reference", "draft", "revision 1"]


def test_a_long_run_without_validation_that_was_killed_in_a_write(tmp_path):
    log = write_jsonl(tmp_path / "metrics.jsonl", [dict(step=n, loss=1 / n) for n in range(1, 3001)])
    log.write_text(log.read_text() + '{"step": 30')
    page = write_run_report(tmp_path).read_text()
    assert plots(tmp_path) == {"training_loss"} and "up to 10 updates" in page and "No validation" in page
    log.write_text(log.read_text() + "\n")
    with pytest.raises(UserError, match=r"metrics\.jsonl:3001: not valid JSON"):
        write_run_report(tmp_path)


def test_bare_predictions_and_an_empty_folder(tmp_path):
    with pytest.raises(UserError, match="nothing to report"):
        write_run_report(tmp_path)
    write_jsonl(tmp_path / "predictions.jsonl", [dict(prediction="a b", reference=["a c", "a b"])])
    write_run_report(tmp_path)
    assert [(row["text"], row["ROUGE-1"]) for row in table(tmp_path, "scores")] == [("prediction", "75.00")]
    assert [row["text"] for row in table(tmp_path, "cases_best")] == ["a c", "a b", "a b"]


def test_a_folder_with_sweep_json_is_read_as_a_sweep(stored):
    (stored / "sweep.json").write_text('{"version": 99}')
    assert "sweep.json has format version 99" in command("segre", "report", stored, fails=True).stderr


def test_a_diff_marks_whole_words():
    diff = Diff.of("The old mill shuts soon", "The mill closes soon now")
    assert diff == "The mill closes soon now"
    assert diff.changes == [
        *[("kept", "The"), ("removed", "old"), ("kept", "mill"), ("removed", "shuts"), ("added", "closes")],
        *[("kept", "soon"), ("added", "now")],
    ]


def test_a_summary_stays_text_in_every_format(hostile):
    page = Parsed(write_run_report(hostile).read_text())
    assert HOSTILE in page.cells and "script" not in page.tags and {"ins", "del"} <= page.tags
    first, _, revision = table(hostile, "cases_worst")[:3]
    assert first["id"] == revision["text"] == "'" + HOSTILE
    latex = (hostile / "report" / "cases_worst.tex").read_text()
    assert latex.count(r"=SUM(A1) rose 5\% \& \textless{}script\textgreater{}") == 2


@pytest.mark.slow
def test_chromium_shows_the_page(hostile, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", f"user-data-dir={tmp_path / 'profile'}", "dump-dom", "enable-logging=stderr"]
    flags += ["no-sandbox"] if os.geteuid() == 0 else []
    # Away from the files beside it, which it must not need.
    page = write_run_report(hostile).rename(tmp_path / "alone.html")
    done = command(browser, *(f"--{flag}" for flag in flags), page.as_uri(), timeout=120)
    shown = Parsed(done.stdout)
    assert HOSTILE in shown.cells and "script" not in shown.tags and {"svg", "path", "ins", "del"} <= shown.tags
    assert done.stdout.count("<svg") == len(plots(hostile)) and ":CONSOLE" not in done.stderr
