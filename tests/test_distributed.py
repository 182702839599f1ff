"""Real ranks under real launchers, against one process."""

import json
import os
import socket
from pathlib import Path

import pytest
import torch

from conftest import ROOT, command
from runs import assert_match
from segre_dist import UserError
from segre_dist.parallel.join import join_world
from segre_dist.parallel.launch import find_launch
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
        for buffer in Path("/dev/shm").glob(f"deepspeed_allreduce_buffer_*_{port}_*"):  # which it leaves on a CPU
            buffer.unlink()
        return tmp_path / name

    return launch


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


def test_summaries_from_three_ranks_are_those_of_one(bart, data, tmp_path):
    arguments = ["summarize", bart, data / "validation.jsonl", "--dtype=float32", "--revisions=1"]
    wanted = [json.loads(line) for line in command("segre", *arguments).stdout.splitlines()]
    launcher = ["torchrun", "--standalone", "--nproc-per-node=3", "-m", "segre_dist"]
    command(*launcher, *arguments, "--output", tmp_path / "out.jsonl")
    found = read_jsonl(tmp_path / "out.jsonl")
    assert [(row["id"], row["prediction"]) for row in found] == [(row["id"], row["prediction"]) for row in wanted]
    assert len(found) == 7


def slurm_step(nodes, **more):
    step = dict(JOB_ID=41, STEP_ID=0, STEP_NUM_TASKS=2, STEP_NUM_NODES=2, STEP_NODELIST=nodes, PROCID=1, LOCALID=0)
    return {f"SLURM_{key}": str(value) for key, value in (step | more).items()}


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a,b", "a"), ("gpu[007-009,012],fat1", "gpu007"), ("r[2-3]n[08,11]-ib", "r2n08-ib"), ("x1,y[1-2]", "x1")],
)
def test_ranks_under_srun_meet_on_the_first_node(monkeypatch, nodes, first):
    monkeypatch.setattr(os, "environ", slurm_step(nodes))
    launch = find_launch()
    host, port = launch.url.removeprefix("tcp://").split(":")
    assert (launch.rank, launch.size, host) == (1, 2, first) and 1024 < int(port) < 32768
    os.environ.update(SLURM_JOB_ID="42")
    assert find_launch().url != launch.url
    os.environ.update(MASTER_ADDR="here", MASTER_PORT="1234")
    assert find_launch().url == "tcp://here:1234"


def test_a_batch_script_or_a_shell_is_one_process_and_one_node_needs_no_port(monkeypatch):
    for environment in ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, slurm_step("a", PTY_PORT=1)):
        monkeypatch.setattr(os, "environ", environment)
        assert find_launch() is None
    monkeypatch.setattr(os, "environ", slurm_step("a", STEP_NUM_NODES=1))
    assert find_launch().url.startswith("file://")


def test_a_port_that_is_taken_is_named(go, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for key, value in (slurm_step("a", PROCID=0) | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}).items():
            monkeypatch.setenv(key, value)
        with pytest.raises(UserError, match=f"127.0.0.1:{port}. Set MASTER_PORT"):
            go()


def test_gpus_that_torch_cannot_see_are_an_error(go, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    with pytest.raises(UserError, match="gave this job 4 GPUs"):
        go()


@pytest.mark.parametrize(("visible", "index"), [("4,5,6,7", 2), ("6", 0)])
def test_a_rank_takes_its_gpu_from_those_that_it_was_given(monkeypatch, visible, index):
    """Without a GPU here, torch's answers about devices are stand-ins."""
    environment = slurm_step("a", STEP_NUM_TASKS=1, STEP_NUM_NODES=1, PROCID=0, LOCALID=2)
    monkeypatch.setattr(os, "environ", environment | {"CUDA_VISIBLE_DEVICES": visible})
    chosen = []
    for name, stand_in in dict(is_available=lambda: True, device_count=lambda: len(visible.split(","))).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch._C, "_cuda_getDeviceCount", torch.cuda.device_count, raising=False)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    with join_world() as world:
        assert chosen == [world.device] == [torch.device("cuda", index)] and world.store is None
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_job_scripts_keep_compile_caches_on_the_node_unless_they_are_set():
    script = 'source "$0" && echo "$TRITON_CACHE_DIR $TORCH_EXTENSIONS_DIR"'
    environment = {"PATH": os.environ["PATH"], "SLURM_JOB_ID": "7", "TMPDIR": "/local", "TRITON_CACHE_DIR": "/mine"}
    found = command("bash", "-c", script, ROOT / "slurm" / "job.sh", env=environment).stdout.split()
    assert found == ["/mine", "/local/segre-7/extensions"]


def test_more_ranks_than_documents_in_a_batch_is_refused_before_candidates(recipe, tmp_path):
    job = ["-m", "segre_dist", "run", recipe, "engine=fsdp", "train.batch_size=1", f"output_dir={tmp_path / 'run'}"]
    done = command("torchrun", "--standalone", "--nproc-per-node=2", *job, fails=True)
    assert "train.batch_size=1 leaves some of the 2 ranks without a document" in done.stderr
    assert not (tmp_path / "run" / "candidates").exists()
