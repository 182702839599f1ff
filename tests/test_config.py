import sys

import pytest
import yaml

from conftest import ROOT, command
from segre_dist import UserError
from segre_dist.config import Budget
from segre_dist.config.objectives import objective_config
from segre_dist.recipe import _warn_once, load_config, write_recipe
from segre_dist.train.schedule import Schedule

PAPER = {
    "model.revision_memory": "draft",
    "candidates.count": 16,
    "candidates.groups": None,
    "candidates.diversity_penalty": 1.0,
    "objective.name": "segre",
    "objective.er_weight": 1.0,
    "objective.nll_weight": 0.05,
    "objective.nll_reduction": "sum",
    "objective.label_smoothing": 0.0,
    "objective.lexical_reward": "new_tokens",
    "objective.semantic_share": 0.5,
    "objective.momentum": 0.5,
    "objective.scale": 1.0,
    "objective.alpha": 0.0,
    "objective.draft_rate": 0.25,
    "mle.steps": None,
    "mle.epochs": None,
    "train.steps": 100_000,
    "train.epochs": None,
    "train.batch_size": 16,
    "train.lr": 2e-3,
    "train.warmup": 3000,
    "validation.patience": None,
    "decode.beams": 16,
    "decode.revisions": 3,
    "data.skip_blank": True,
}


@pytest.mark.parametrize(
    ("name", "data", "configuration", "model"),
    [
        ("paper_cnndm", "abisee/cnn_dailymail", "3.0.0", "facebook/bart-large-cnn"),
        ("paper_xsum", "EdinburghNLP/xsum", None, "facebook/bart-large-xsum"),
    ],
)
def test_the_paper_recipes_are_literal(name, data, configuration, model):
    wanted = PAPER | {"model.name": model, "data.config": configuration}
    wanted |= {f"data.{split}": data for split in ("train", "validation", "test")}
    found = load_config(name).flat()
    assert {key: found[key] for key in wanted} == wanted


@pytest.mark.parametrize("name", ["demo", "custom", "cnndm", "xsum", "paper_cnndm", "paper_xsum"])
def test_a_saved_config_is_a_recipe(name, tmp_path):
    config = load_config(name, ["data.train=007", "objective.scale=1e-5"])
    assert (config.data.train, config.output_dir, config.data.skip_blank) == ("007", f"runs/{name}", True)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config.model_dump()))
    assert load_config(str(tmp_path / "config.yaml")) == config


def test_overrides():
    config = load_config("cnndm", ["train.steps=7", "data.test=null", "objective.name=mle", "output_dir=a=b"])
    assert (config.train.steps, config.train.epochs, config.data.test, config.output_dir) == (7, None, None, "a=b")
    assert config.objective.nll_weight == 1
    assert load_config("paper_xsum", ["train.epochs=2"]).train.steps is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["train.stesp=3"], r"unknown setting train\.stesp\. Did you mean train\.steps\?"),
        (["momentum_rate=3"], r"unknown setting momentum_rate\. Choose from: output_dir, seed, engine, model\.\*"),
        (["beams=3"], r"Did you mean decode\.beams\?"),
        (["train=3"], "is a section"),
        (["train.steps"], "Expected KEY=VALUE"),
        (["train.steps=many"], r"train\.steps=many is not valid"),
        (["train.lr=nan"], "finite"),
        (["objective.name=serge"], "Did you mean segre"),
        (["train.steps=1", "train.epochs=1"], "not both"),
        (["candidates.groups=5"], r"count \(16\) must be a multiple of groups \(5\)"),
        (["candidates.diversity_penalty=0"], "all groups give the same text"),
        (["decode.min_length=9", "decode.max_length=5"], "exceeds max_length"),
        (["data.train=null"], r"data\.train is not set"),
    ],
)
def test_a_mistake_on_the_command_line(overrides, message):
    with pytest.raises(UserError, match=message):
        load_config("cnndm", overrides)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("base: demo\ntrain:\n  batchsize: 3", r"mine\.yaml:3: unknown setting .* Did you mean train\.batch_size"),
        ("base: demo\ntrian:\n  steps: 3", r"mine\.yaml:2: unknown setting trian\. Did you mean train\?"),
        ("base: demo\n\nseed: -1", r"mine\.yaml:3: seed=-1 is not valid"),
        ("seed: 1\nseed: 2", r"mine\.yaml:2: seed is already set at .*mine\.yaml:1"),
        ("seed: [1, 2]", r"mine\.yaml:1: seed takes a single value"),
        ("train: {steps: 1", "not valid YAML.*line 1"),
        ("- a", r"mine\.yaml:1"),
        ("base: mine.yaml", "its own base"),
        ("base: cnnmd", r"Did you mean cnndm\?"),
    ],
)
def test_a_mistake_in_a_file(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "mine.yaml"))


def test_a_recipe_as_windows_saves_it(tmp_path):
    (tmp_path / "mine.yaml").write_bytes("\ufeffbase: xsum\r\n\r\ntrain.lr: 1e-3\r\ndecode:\r\n".encode())
    assert load_config(str(tmp_path / "mine.yaml")) == load_config("xsum", ["train.lr=0.001"])


def test_a_mistake_is_one_line_and_needs_no_torch():
    done = command(sys.executable, "-X", "importtime", "-m", "segre_dist", "run", "cnndm", "sede=1", fails=True)
    assert done.stderr.endswith("Error: command line: unknown setting sede. Did you mean seed?\n")
    assert "torch" not in done.stderr and "Traceback" not in done.stderr


def test_the_schedule():
    paper = Schedule.of(Budget(lr=2e-3, warmup=3000), 100_000)
    assert [paper.rate(step) for step in (1500, 3000, 12_000)] == pytest.approx(
        [1.826e-5, 3.651e-5, 1.826e-5], rel=1e-3
    )
    for steps, warmup in [(3, 1), (200, 20), (10**6, 3000)]:
        schedule = Schedule.of(Budget(), steps)
        assert (schedule.warmup, schedule.rate(warmup)) == (warmup, pytest.approx(paper.rate(3000)))


def test_the_configuration_page_is_current():
    assert (
        command(sys.executable, ROOT / "docs" / "configuration.py").stdout
        == (ROOT / "docs" / "configuration.md").read_text()
    )


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(("first", "second"), [("segre", "brio"), ("brio", "segre"), ("gold_p", "gold_s")])
def test_another_objective_gets_its_own_defaults(tmp_path, saved, first, second):
    recipe = "paper_cnndm"
    if saved:
        write_recipe(recipe := tmp_path / "config.yaml", load_config("paper_cnndm", [f"objective.name={first}"]))
    if saved or second != "segre":
        assert load_config(str(recipe), [f"objective.name={second}"]).objective == objective_config(name=second)
    brio = load_config(str(recipe), ["objective.name=brio", "objective.scale=3"]).objective
    assert (brio.er_weight, brio.nll_weight, brio.scale) == (10, 0.1, 3)


def test_a_key_that_the_objective_does_not_use_warns_and_is_left_out(capsys):
    _warn_once.cache_clear()  # since another test may have had this warning
    assert load_config("cnndm", ["objective.margin=0.7"]) == load_config("cnndm")
    assert "objective.name=segre does not use objective.margin" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"objective\.margin=-1 is not valid"):
        load_config("cnndm", ["objective.margin=-1"])


@pytest.mark.parametrize("name", ["segre", "brio", "gold_p", "slic"])
def test_only_a_chosen_smoothing_reaches_the_mle_stage_also_through_a_saved_config(tmp_path, name):
    for given, wanted in [([], 0), (["objective.label_smoothing=0.1"], 0.1)]:
        write_recipe(
            path := tmp_path / "config.yaml", config := load_config("demo", [f"objective.name={name}", *given])
        )
        assert load_config(str(path)) == config and config.for_mle().objective.label_smoothing == wanted
        assert load_config(str(path), ["objective.label_smoothing=0.2"]).for_mle().objective.label_smoothing == 0.2


@pytest.mark.parametrize(
    ("overrides", "wanted"),
    [
        (["data.test=null", "data.limit.train=9"], "keep"),
        (["data.test=mine.jsonl"], "stop"),
        (["data.train=mine.jsonl"], "stop"),
        (["data.train=mine.jsonl", "data.overlap=keep"], "keep"),
    ],
)
def test_keeping_overlap_does_not_pass_on_to_other_data(overrides, wanted):
    assert load_config("paper_cnndm", overrides).data.overlap == wanted
