import csv
import json

import pytest

from conftest import command
from runs import kept, stored_files
from segre_dist import UserError
from segre_dist.sweep.definition import is_sweep, load_sweep
from segre_dist.sweep.folder import read_sweep, write_sweep
from segre_dist.sweep.local import conclude_sweep
from segre_dist.sweep.point import run_point
from segre_dist.sweep.sharing import shared_names
from tiny import random_rows, read_jsonl, write_jsonl


def mle_name(config):
    return shared_names(config).get("mle")


def pool_name(config):
    return shared_names(config).get("candidates")


def table(folder):
    return list(csv.DictReader((folder / "report" / "sweep.csv").read_text("utf-8-sig").splitlines()))


@pytest.fixture
def sweep(recipe, tmp_path):
    def sweep(text, *overrides):
        (tmp_path / "grid.yaml").write_text(f"base: {recipe.name}\n{text}")
        return load_sweep(str(tmp_path / "grid.yaml"), [f"output_dir={tmp_path / 'out'}", *overrides])

    return sweep


@pytest.mark.parametrize("base", ["paper_cnndm", "paper_xsum"])
def test_the_papers_sweeps(base):
    widths, lambdas = (load_sweep(name, [f"base={base}"]) for name in ("beam_width", "lambda"))
    configs = [point.config for point in widths.points]
    assert [(one.candidates.count, one.decode.beams) for one in configs] == [(k, 16) for k in (4, 8, 16, 32, 64)]
    assert len(set(map(pool_name, configs))) == 5 and widths.folder.path.name == f"{base}-beam_width"
    configs = [point.config for point in lambdas.points]
    assert [one.objective.er_weight for one in configs] == [0.1, 1, 10, 100, 200]
    assert {(pool_name(one), one.objective.nll_weight, one.objective.nll_reduction) for one in configs} == {
        (pool_name(widths.points[2].config), 1, "sum")
    }
    assert is_sweep("lambda") and not is_sweep(base)


@pytest.mark.parametrize(
    ("name", "points", "pools"),
    [("rewards", 4, 1), ("synonyms", 2, 1), ("few_shot", 12, 4), ("table2", 2, 1), ("table1", 7, 1), ("pointer", 4, 0)],
)
def test_the_other_shipped_sweeps(name, points, pools):
    configs = [point.config for point in load_sweep(name).points]
    assert (len(configs), len(set(map(pool_name, configs)) - {None})) == (points, pools)
    assert len({config.changed(output_dir="").model_dump_json() for config in configs}) == points


def test_table2_has_a_row_for_each_revision_with_intervals(recipe, data, tmp_path):
    grid = load_sweep("table2", [f"base={recipe}", f"data.test={data}", f"output_dir={tmp_path}", "train.steps=2"])
    for point in grid.points:
        run_point(grid, point)
    conclude_sweep(grid)
    rows = table(tmp_path)
    versions = ["draft", *(f"revision {n}" for n in range(1, 5))]
    assert [row["point"] for row in rows[:-1]] == [
        f"{name}, {x}" for name in ("SeGRe", "without L_er") for x in versions
    ]
    assert all(float(row["words low"]) <= float(row["words"]) <= float(row["words high"]) for row in rows)
    assert [bool(row["distance to previous"]) for row in rows[:5]] == [False] + [True] * 4


def test_points_share_exactly_what_is_the_same(sweep):
    changes = {"same": "objective.name: brio", "seed": "seed: 1", "pool": "candidates.count: 6"}
    text = "points:\n  first:\n" + "".join(f"  {name}: {{{change}}}\n" for name, change in changes.items())
    for overrides, pools, stages in [([], [0, 0, 0, 3], [0, 0, 0, 0]), (["mle.steps=1"], [0, 0, 2, 3], [0, 0, 2, 0])]:
        for name_of, wanted in ((pool_name, pools), (mle_name, stages)):
            names = [name_of(point.config) for point in sweep(text, *overrides).points]
            assert [names.index(name) for name in names] == wanted


def test_a_grid_times_named_points_survives_its_folder(sweep):
    grid = sweep("points: {a/b: {seed: 1}, ..: {}}\ngrid: {train: {lr: [1e-3, 2]}, mle.steps: [0]}", "train.lr=3,4")
    assert [(point.label, point.config.train.lr) for point in grid.points][1] == ("a/b train.lr=4 mle.steps=0", 4)
    assert {point.folder.path.resolve().parent for point in grid.points} == {grid.folder.path / "points"}
    write_sweep(grid)
    assert vars(read_sweep(grid.folder.path)) | {"folder": grid.folder} == vars(grid)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {seed: 1}", r"grid\.yaml:2: in a grid, seed takes a list"),
        ("grid:\n  sed: [1]", r"grid\.yaml:3: unknown setting sed"),
        ("grid: {train.lr: [1, -1]}", r"grid\.yaml:2: train\.lr=-1 is not valid"),
        ("grid: {seed: [1, 1]}", "seed=1 twice"),
        ("gird: {seed: [1]}", "Did you mean grid"),
        ("title: x", "needs a `grid`"),
        (f"grid: {{seed: {list(range(100))}, train.steps: {list(range(100))}}}", "10,000 points"),
    ],
)
def test_mistakes_in_a_sweep(sweep, text, message):
    with pytest.raises(UserError, match=message):
        sweep(text)


def test_points_share_their_stages_and_show_a_trained_step(sweep, data):
    settings = ["mle.steps=2", f"data.validation={data}", f"data.test={data}", "decode.revisions=1"]
    grid = sweep("grid: {objective.er_weight: [1, 100]}", *settings)
    run_point(grid, grid.points[0])
    shared = {path: path.stat().st_mtime_ns for path in stored_files(grid.folder.path / "shared")}
    run_point(grid, grid.points[1])
    assert {path: path.stat().st_mtime_ns for path in stored_files(grid.folder.path / "shared")} == shared
    conclude_sweep(grid)
    assert not list(grid.folder.path.rglob("step-*"))
    *trained, untrained = table(grid.folder.path)
    assert (untrained["point"], untrained["step"]) == ("MLE only", "0")
    for point, row in zip(grid.points, trained, strict=True):
        assert int(row["step"]) == kept(point.folder.path)["step"] > 0
        assert row["ROUGE-1"] == f"{json.loads((point.folder.path / 'scores.json').read_text())['rouge1']:.2f}"


def test_any_point_can_finish_the_untrained_run_that_another_began(sweep, data):
    grid = sweep("grid: {train.lr: [1e-3, 2e-3]}", f"data.test={data}", "objective.name=brio", "train.steps=1")
    run_point(grid, grid.points[0])
    [scores] = grid.folder.path.glob("shared/untrained-*/scores.json")
    scores.unlink()
    run_point(grid, grid.points[1])
    assert scores.exists()


def test_the_command_lists_runs_and_repeats_only_what_failed(sweep, data, tmp_path):
    grid = sweep(f"settings: {{data.test: {data}}}\ngrid: {{data.train: [{data}, late.jsonl]}}")
    call = ["segre", "sweep", "grid.yaml", "output_dir=out"]
    listed = command(*call, "--list", cwd=tmp_path)
    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["0", "1"] and "MB at the end" in listed.stderr
    assert "1 of 2 points have no result" in command(*call, cwd=tmp_path, fails=True).stderr
    assert [row["status"] for row in table(grid.folder.path)] == ["finished", "failed", "finished"]
    assert "no file or folder late.jsonl" in (grid.folder.path / "report.html").read_text()
    (tmp_path / "late.jsonl").write_bytes((data / "validation.jsonl").read_bytes())
    assert command(*call, cwd=tmp_path).stderr.count("Point ") == 1
    assert [row["status"] for row in table(grid.folder.path)] == ["finished"] * 3


def test_a_table_never_mixes_an_old_test_set_with_a_new_one(sweep, tmp_path):
    test = write_jsonl(tmp_path / "test.jsonl", random_rows(2, 8))
    grid = sweep("grid: {train.lr: [1e-3, 2e-3]}", f"data.test={test}", "objective.name=mle", "train.steps=1")
    run_point(grid, grid.points[0])
    write_jsonl(test, random_rows(2, 9))
    run_point(grid, grid.points[1])
    with pytest.raises(UserError, match="1 of 2 points have no result"):
        conclude_sweep(grid)
    rows = [(row["status"], bool(row["ROUGE-1"])) for row in table(grid.folder.path)]
    assert rows == [("outdated", False), ("finished", True), ("finished", True)]
    run_point(grid, grid.points[0])
    conclude_sweep(grid)
    assert {read_jsonl(path)[0]["id"] for path in grid.folder.path.glob("*/*/predictions.jsonl")} == {"9-0"}
    test.unlink()  # the results can still be shown where the data is not at hand
    conclude_sweep(grid)


def test_points_with_another_precision_share_nothing(sweep):
    grid = sweep("grid: {train.precision: [float32, bfloat16]}", "mle.steps=1")
    assert len({name for point in grid.points for name in point.shared.values()}) == 6
