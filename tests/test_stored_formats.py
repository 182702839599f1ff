"""What an earlier release stored opens whole."""

import re
import shutil

import pytest

from conftest import FIXTURES
from runs import column, stored_files
from segre_dist import Summarizer
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from tiny import read_jsonl


@pytest.fixture(params=["0.1.0", "0.2.0"])
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / f"release_{request.param}", tmp_path / "stored"))
    return tmp_path / "stored" / "run"


def test_its_model_writes_what_it_wrote(stored):
    rows = read_jsonl(stored / "predictions.jsonl")
    summaries = Summarizer.from_pretrained(stored / "model", "float32").summarize(row["document"] for row in rows)
    for row, summary in zip(rows, summaries, strict=True):
        for wanted, found in zip(row["versions"], summary.versions, strict=True):
            assert (found.tokens, found.logprobs) == (wanted["tokens"], pytest.approx(wanted["logprobs"], abs=1e-5))


def test_its_run_is_finished_and_can_go_on(stored):
    before = {path: path.read_bytes() for path in stored_files(stored) if path.name != "config.yaml"}
    run(load_config("run/config.yaml"), "test")
    assert {path: path.read_bytes() for path in before} == before and (stored / "report.html").exists()
    run(load_config("recipe.yaml"), "test")
    for name in ("loss", "grad_norm"):
        wanted = [row[name] for row in read_jsonl(stored.parent / "continued.jsonl")]
        assert column(stored, name) == pytest.approx(wanted, rel=1e-4)
    first, *_, last = read_jsonl(stored / "metrics.jsonl")
    [before], [after] = (
        re.findall(r"tokens:\w+", x["signature"]) for x in (first["validation_at_start"], last["validation"])
    )
    assert before == after, "scores that are compared have the same tokenizer"
