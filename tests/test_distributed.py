"""Real ranks under real launchers, against one process."""

import os
import shutil
import socket

import pytest
from torch.testing import assert_close

from conftest import ROOT, checkpoint_tensors, command
from segre_dist.model.pretrained import Pretrained
from tiny import random_rows, read_jsonl, write_jsonl


@pytest.fixture
def deepspeed(recipe, tmp_path):
    def launch(verb, *overrides, name="ranks"):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        launcher = ["deepspeed", "--num_accelerators", 2, "--master_addr", "127.0.0.1", "--master_port", port]
        environment = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        job = [verb, recipe, "engine=zero2", f"output_dir={tmp_path / name}", *overrides]
        command(*launcher, "--module", "segre_dist", *job, env=environment)
        return tmp_path / name

    return launch


def assert_match(found, wanted):
    rows = zip(read_jsonl(found / "metrics.jsonl"), read_jsonl(wanted / "metrics.jsonl"), strict=True)
    for ours, theirs in rows:
        for name in ("step", "loss", "grad_norm"):
            assert ours[name] == pytest.approx(theirs[name], rel=1e-5)
    assert_close(checkpoint_tensors(found), checkpoint_tensors(wanted), atol=1e-4, rtol=0)
    assert_close(*(Pretrained.open(folder / "model").load_weights() for folder in (found, wanted)), atol=1e-4, rtol=0)


def test_a_whole_run_on_two_ranks_equals_one_process(go, deepspeed, data, tmp_path):
    """17 documents make two shards, and leave rank 1 with no document in step 5. Validation has 7 and test has 5."""
    train = write_jsonl(tmp_path / "train.jsonl", random_rows(17))
    settings = [
        f"data.train={train}",
        f"data.validation={data}",
        f"data.test={data}",
        "model.dropout=0",
        "train.steps=6",
    ]
    one, two = go(*settings, "mle.steps=2", goal="test"), deepspeed("run", *settings, "mle.steps=2")
    assert_match(two / "mle", one / "mle")
    assert_match(two, one)
    rows = [read_jsonl(folder / "metrics.jsonl") for folder in (one, two)]
    assert [row["documents_on_rank"] for row in rows[1]] == [2, 2, 2, 2, 1, 2]
    assert rows[0][-1]["validation"] == rows[1][-1]["validation"]
    texts = [
        [(row["id"], row["prediction"]) for row in read_jsonl(folder / "predictions.jsonl")] for folder in (one, two)
    ]
    assert texts[0] == texts[1]


def test_a_checkpoint_moves_between_engines(go, deepspeed):
    settings = [
        "model.dropout=0",
        "train.activation_checkpointing=true",
        "train.micro_batch_tokens=1",
        "train.batch_size=5",
    ]
    wanted = go(*settings, "train.steps=6", name="straight")
    go(*settings, "train.steps=2", name="moved")
    deepspeed("train", *settings, "train.steps=4", name="moved")
    assert_match(go(*settings, "train.steps=6", name="moved"), wanted)


def test_two_ranks_resume_bit_for_bit_in_bfloat16_with_dropout(deepspeed):
    straight = deepspeed("train", "train.precision=bfloat16", name="straight")
    deepspeed("train", "train.precision=bfloat16", "train.steps=2")
    resumed = deepspeed("train", "train.precision=bfloat16")
    assert_close(checkpoint_tensors(resumed), checkpoint_tensors(straight), atol=0, rtol=0)


def test_two_ranks_track_one_process_in_bfloat16(go, deepspeed, tmp_path):
    settings = ["model.dropout=0", "objective.name=mle", "train.micro_batch_tokens=1"]
    runs = [
        go(*settings, name="wide"),
        go(*settings, "train.precision=bfloat16"),
        deepspeed("train", *settings, "train.precision=bfloat16"),
    ]
    wide, one, two = (read_jsonl(folder / "metrics.jsonl")[0] for folder in runs)
    for name in ("loss", "grad_norm"):
        assert two[name] == pytest.approx(one[name], rel=1e-5) != wide[name]


@pytest.mark.parametrize("gpus", [1, 2])
def test_a_copy_of_the_slurm_script_runs_one_rank_for_each_gpu(recipe, tmp_path, gpus):
    script = shutil.copy(ROOT / "slurm" / "train.sh", tmp_path / "slurm_script")
    environment = os.environ | {
        "SLURM_GPUS_ON_NODE": str(gpus),
        "SLURM_JOB_ID": "7",
        "TMPDIR": str(tmp_path),
        "PET_LOCAL_ADDR": "127.0.0.1",
    }
    # The first start of DeepSpeed on a CPU compiles for a minute, so this shares the other tests' build.
    environment["TORCH_EXTENSIONS_DIR"] = os.environ["TORCH_EXTENSIONS_DIR"]
    command(script, recipe, "output_dir=my run", "train.steps=1", cwd=tmp_path, env=environment)
    assert [row["documents_on_rank"] for row in read_jsonl(tmp_path / "my run" / "metrics.jsonl")] == [4 // gpus]
