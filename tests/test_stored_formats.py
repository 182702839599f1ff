"""What an earlier release stored opens whole."""

import re
import shutil

import pytest

from conftest import FIXTURES
from runs import column, stored_files
from segre_dist import Summarizer, UserError
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from segre_dist.sweep.definition import load_sweep
from segre_dist.sweep.local import conclude_sweep, run_points
from tiny import read_jsonl


@pytest.fixture
def release(tmp_path, monkeypatch):
    def enter(version):
        folder = shutil.copytree(FIXTURES / f"release_{version}", tmp_path / "stored", symlinks=True)
        monkeypatch.chdir(folder)
        return folder

    return enter


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def stored(request, release):
    return release(request.param) / "run"


def test_its_model_writes_what_it_wrote(stored):
    rows = read_jsonl(stored / "predictions.jsonl")
    summaries = Summarizer.from_pretrained(stored / "model", "float32").summarize(row["document"] for row in rows)
    for row, summary in zip(rows, summaries, strict=True):
        for wanted, found in zip(row["versions"], summary.versions, strict=True):
            assert (found.tokens, found.logprobs) == (wanted["tokens"], pytest.approx(wanted["logprobs"], abs=1e-5))


def test_its_run_is_finished_and_can_go_on(stored):
    before = {path: path.read_bytes() for path in stored_files(stored)}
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


def test_a_stopped_online_run_goes_on_with_its_own_candidates(release):
    folder = release("0.3.0")
    first_row = read_jsonl(folder / "online" / "metrics.jsonl")[0]
    run(load_config("online.yaml"), "test")
    assert read_jsonl(folder / "online" / "metrics.jsonl")[0] == first_row
    for name in ("loss", "grad_norm"):
        wanted = [row[name] for row in read_jsonl(folder / "online_continued.jsonl")]
        assert column(folder / "online", name) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("name", ["grid.yaml", "sweep"])
def test_a_finished_sweep_redoes_nothing_and_has_its_table(release, name):
    folder = release("0.3.0")
    results = [path for path in stored_files(folder / "sweep") if path.name not in ("sweep.json", "outcome.json")]
    before, shared = {path: path.read_bytes() for path in results}, set((folder / "sweep" / "shared").iterdir())
    grid = load_sweep(name)
    run_points(grid)
    conclude_sweep(grid)
    assert {path: path.read_bytes() for path in before} == before
    assert set((folder / "sweep" / "shared").iterdir()) == shared
    assert (folder / "sweep" / "report" / "sweep.csv").read_bytes() == (folder / "sweep.csv").read_bytes()


@pytest.mark.parametrize(
    ("change", "message"),
    [("data.truncation=head_tail", "data.truncation was None"), ("validation.every=1", "validation.every was None")],
)
def test_what_its_stamps_lacked_comes_from_its_config(stored, change, message):
    with pytest.raises(UserError, match=message):
        run(load_config("run/config.yaml", [change]), "test")
    before = (stored / "predictions.jsonl").read_bytes()
    run(load_config("run/config.yaml", ["train.precision=bfloat16"]), "test")
    assert (stored / "predictions.jsonl").read_bytes() != before


def test_a_baselines_saved_config_still_finds_its_mle_stage(release):
    point = release("0.3.0") / "sweep/points/objective.name=brio"
    before = (point / "scores.json").read_bytes()
    run(load_config(str(point / "config.yaml"), [f"output_dir={point}"]), "test")
    assert (point / "scores.json").read_bytes() == before


def test_its_saved_settings_still_mean_generated_revisions(stored):
    assert load_config("run/config.yaml", ["output_dir=again"]).decode.reviser == "generate"
