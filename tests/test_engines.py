"""Every engine on real ranks, against one process. The fourth update has one document, so a rank has none."""

import itertools
import json
import shutil

import numpy as np
import pytest
from torch.testing import assert_close

from conftest import ROOT, checkpoint_tensors, command
from runs import assert_match, assert_same_run, column
from segre_dist.model.folder import ModelFolder
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from tiny import read_jsonl
from tiny_families import save_t5

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("one_thread")]

ENGINES = ["ddp", "zero1", "zero2", "zero3", "zero3_offload", "fsdp", "unpersisted"]
EXACT = ["model.dropout=0"]
# A rank then has fewer micro-batches than another, and a document's products round alike wherever it runs.
ONE_BY_ONE = [*EXACT, "train.micro_batch_tokens=1"]
CASES = {
    "plain": ONE_BY_ONE,
    "no_reward": [*EXACT, "objective.er_weight=0", "train.activation_checkpointing=true"],
    "no_nll": [*ONE_BY_ONE, "objective.nll_weight=0", "train.batch_size=5", "train.lr=5e-4"],
    "mle": [*EXACT, "objective.name=mle", "train.max_grad_norm=0"],
    "frozen_encoder": [*ONE_BY_ONE, "train.freeze=encoder", "train.activation_checkpointing=true"],
    "bfloat16": [*ONE_BY_ONE, "train.precision=bfloat16", "train.lr=1e-5", "objective.momentum=0.99"],
    "float16": [*ONE_BY_ONE, "train.precision=float16", "objective.nll_weight=5"],
}
GENTLE = [*ONE_BY_ONE, "train.lr=5e-4"]
BASELINES = {
    "brio": [*GENTLE, "objective.name=brio"],
    "gold_p": [*GENTLE, "objective.name=gold_p", "objective.sync_every=2"],
    "gold_s": [*GENTLE, "objective.name=gold_s"],
    **{loss: [*GENTLE, "objective.name=slic", f"objective.slic_loss={loss}"] for loss in ("rank", "margin", "list")},
    "reward": [*GENTLE, "objective.name=slic", "objective.slic_loss=reward", "objective.regularizer=nll"],
    "moca": [*GENTLE, "objective.name=brio", "candidates.refresh_every=2", "candidates.momentum=0.9"],
    "online": [*GENTLE, "candidates.refresh_every=3"],
    "pointer": [*GENTLE, "objective.name=mle", "model.pointer=true", "objective.coverage_weight=1"],
}
BASELINES["pointer"] += ["train.activation_checkpointing=true"]
LONG = [*EXACT, "train.precision=bfloat16", "train.steps=200", "train.batch_size=2", "objective.name=mle"]
EXCHANGES = ["ddp", "fp32_exchange"]
DROPOUT = ["train.precision=bfloat16", "train.steps=6"]


class Lab:
    def __init__(self, recipe, folder):
        self.recipe, self.folder = recipe, folder
        # A user's own file: as `transformers` users write them, and with no parameter left whole.
        zero = {"stage": 3, "stage3_param_persistence_threshold": 0, "reduce_bucket_size": "auto"}
        own = dict.fromkeys(["train_batch_size", "gradient_accumulation_steps", "gradient_clipping"], "auto")
        own |= {"bf16": {"enabled": "auto"}, "optimizer": {"type": "AdamW", "params": {"lr": "auto", "eps": 1e-8}}}
        (folder / "unpersisted").write_text(json.dumps(own | {"zero_optimization": zero}))
        wide = {"zero_optimization": {"stage": 2}, "communication_data_type": "fp32"}
        (folder / "fp32_exchange").write_text(json.dumps(wide))
        run(load_config(str(recipe), [f"output_dir={folder / 'pool'}"]), "candidates")

    def settings(self, name, overrides):
        if not (self.folder / name).exists():
            shutil.copytree(self.folder / "pool", self.folder / name)
        return [f"output_dir={self.folder / name}", *overrides]

    def alone(self, name, overrides):
        run(load_config(str(self.recipe), self.settings(name, overrides)), "train")
        return self.folder / name

    def on_ranks(self, ranks, runs):
        jobs = json.dumps([self.settings(*one) for one in runs])
        launcher = ["torchrun", "--standalone", f"--nproc-per-node={ranks}"]
        command(*launcher, ROOT / "tests" / "many_runs.py", self.recipe, jobs, cwd=self.folder)


@pytest.fixture(scope="module")
def lab(shared_recipe, tmp_path_factory):
    lab, runs = Lab(shared_recipe, tmp_path_factory.mktemp("engines")), []
    for engine in ENGINES:
        chosen = f"engine={engine}"
        runs += [(f"{engine}-{case}", [chosen, *settings]) for case, settings in CASES.items()]
        runs += [(f"{engine}-straight", [chosen, *DROPOUT])]
        runs += [(f"{engine}-resumed", [chosen, *DROPOUT, f"train.steps={steps}"]) for steps in (3, 6)]
    runs += [(f"{engine}-long", [f"engine={engine}", *LONG]) for engine in EXCHANGES]
    lab.on_ranks(2, [*runs, ("moved", ["engine=zero3", *ONE_BY_ONE, "train.steps=2"])])
    return lab


@pytest.mark.parametrize("case", ["plain", "no_reward", "no_nll", "mle", "frozen_encoder"])
@pytest.mark.parametrize("engine", ENGINES)
def test_two_ranks_match_one_process(lab, engine, case):
    assert_match(lab.folder / f"{engine}-{case}", lab.alone(case, CASES[case]))


@pytest.mark.parametrize("engine", ["zero3", "fsdp"])
def test_validation_of_one_document_in_mid_run_equals_one_process_and_changes_no_step(lab, data, engine):
    """So rank 1 has nothing to decode."""
    settings = [*ONE_BY_ONE, f"data.validation={data}", "validation.size=1", "validation.every=2"]
    settings += ["validation.step_0_competes=false"]
    lab.on_ranks(2, [(f"{engine}-validated", [f"engine={engine}", *settings])])
    folders = (lab.folder / f"{engine}-validated", lab.alone("validated", settings))
    found, wanted = ([row.get("validation") for row in read_jsonl(one / "metrics.jsonl")] for one in folders)
    assert found == wanted and found[1]["documents"] == 1
    assert column(folders[0], "loss") == column(lab.folder / f"{engine}-plain", "loss")


def test_documents_are_shared_out(lab):
    assert column(lab.folder / "fsdp-plain", "documents_on_rank") == [2, 2, 2, 1, 2]


@pytest.mark.parametrize("engine", ENGINES)
def test_bfloat16_tracks_one_process_and_a_slow_average_still_moves(lab, bart, engine):
    ranks, one = lab.folder / f"{engine}-bfloat16", lab.alone("bfloat16", CASES["bfloat16"])
    for name, tolerance in {"loss_nll_draft": 1e-5, "grad_norm": 2**-9}.items():  # gradients travel in bfloat16
        assert column(ranks, name)[0] == pytest.approx(column(one, name)[0], rel=tolerance)
        assert column(ranks, name)[0] != column(lab.folder / f"{engine}-plain", name)[0]
        assert column(ranks, name) == pytest.approx(column(one, name), rel=0.02)
    stored, start = checkpoint_tensors(ranks), ModelFolder.open(bart).load_weights()["shared"]
    moved, averaged = ((stored[name] - start).abs().max() for name in ("weight/shared", "side/momentum.shared"))
    assert 0 < averaged < moved < 1e-4


def test_gradients_in_bfloat16_follow_those_in_float32_over_200_updates(lab):
    rounded, wide = (np.array(column(lab.folder / f"{engine}-long", "loss")) for engine in EXCHANGES)
    assert wide[-20:].mean() < wide[:20].mean() / 2 and (rounded != wide).any()
    assert rounded.reshape(10, 20).mean(1) == pytest.approx(wide.reshape(10, 20).mean(1), rel=0.01)


@pytest.mark.parametrize("engine", ENGINES)
def test_float16_lowers_its_loss_scale_and_skips_no_update(lab, engine):
    ranks, wide = lab.folder / f"{engine}-float16", lab.alone("wide", [*CASES["float16"], "train.precision=float32"])
    assert 1 < column(ranks, "loss_scale")[0] < 2**16
    for name in ("step", "loss", "grad_norm"):
        assert column(ranks, name) == pytest.approx(column(wide, name), rel=0.02)
    # Adam's first moment shows a gradient that was clipped with its scale still on.
    moments = [checkpoint_tensors(folder)["exp_avg/shared"].norm() for folder in (ranks, wide)]
    assert_close(*moments, rtol=0.02, atol=0)


@pytest.mark.parametrize("engine", ENGINES)
def test_resuming_is_bit_for_bit_with_dropout(lab, engine):
    assert_same_run(lab.folder / f"{engine}-resumed", lab.folder / f"{engine}-straight")


def test_a_checkpoint_moves_between_engines_and_numbers_of_ranks(lab):
    shutil.copytree(lab.folder / "moved", lab.folder / "to_one")
    shutil.copytree(lab.folder / "moved", lab.folder / "to_fsdp")
    tour = [
        ("moved", [f"engine={name}", *ONE_BY_ONE, f"train.steps={step}"])
        for step, name in enumerate(["zero1", "zero2", "zero3"], 3)
    ]
    lab.on_ranks(3, [("to_fsdp", ["engine=fsdp", *ONE_BY_ONE]), *tour])
    lab.alone("to_one", ONE_BY_ONE)
    for name in ("to_fsdp", "to_one", "moved"):
        assert_match(lab.folder / name, lab.alone("plain", ONE_BY_ONE))


@pytest.fixture(scope="module")
def baselines(shared_recipe, tmp_path_factory):
    lab = Lab(shared_recipe, tmp_path_factory.mktemp("baselines"))
    runs = itertools.product(["unpersisted", "fsdp"], BASELINES.items())
    lab.on_ranks(2, [(f"{engine}-{case}", [f"engine={engine}", *settings]) for engine, (case, settings) in runs])
    return lab


@pytest.mark.parametrize("case", BASELINES)
@pytest.mark.parametrize("engine", ["unpersisted", "fsdp"])
def test_each_baseline_matches_one_process_under_zero3_and_fsdp(baselines, engine, case):
    assert_match(baselines.folder / f"{engine}-{case}", baselines.alone(case, BASELINES[case]))


@pytest.fixture(scope="module")
def others(shared_recipe, tmp_path_factory):
    lab, short = Lab(shared_recipe, tmp_path_factory.mktemp("others")), [*GENTLE, "train.steps=2"]
    flan = [*short, f"model.name={save_t5(lab.folder / 'flan', flan=True)}"]
    lab.cases = {"t5": flan, "lora": [*short, "model.lora.rank=2", "train.activation_checkpointing=true"]}
    runs = [(f"{engine}-{case}", [f"engine={engine}", *x]) for engine in ENGINES[:-1] for case, x in lab.cases.items()]
    for name, _ in [*runs, *lab.cases.items()]:
        (lab.folder / name).mkdir()  # without BART's candidates
    lab.on_ranks(2, runs)
    return lab


@pytest.mark.parametrize("case", ["t5", "lora"])
@pytest.mark.parametrize("engine", ENGINES[:-1])
def test_t5_and_lora_match_one_process(others, engine, case):
    assert_match(others.folder / f"{engine}-{case}", others.alone(case, others.cases[case]))
