"""Whole runs on a GPU beside the CPU's. test_pretend.py starts them on the pretend one, which is no run on a GPU:

pytest --noconftest tests/on_gpu.py
"""

import itertools
import os
import shutil
import sys
import time
from unittest import mock

import pytest
import torch

from segre_dist import Summarizer, UserError, selfcheck
from segre_dist.parallel import join, passes
from segre_dist.parallel.launch import Launch
from segre_dist.parallel.zero_settings import shipped_files
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from segre_dist.train import checkpoint
from segre_kernels import backend, graph, norm_triton
from tiny import random_rows, read_jsonl, save_bart, write_jsonl
from tiny_families import save_t5

IS_PRETENDED = "LD_PRELOAD" in os.environ and backend.INTERPRETED
GPU, NUMBERS = torch.device("cuda", 0), itertools.count()
BFLOAT16 = "train.precision=bfloat16"
pretended = pytest.mark.skipif(not IS_PRETENDED, reason="on a real GPU, this fault would spoil the later tests")


class Lab:
    def __init__(self, folder):
        self.folder, self.on_cpu = folder, {}
        for seed, (split, count) in enumerate({"train": 4, "held": 1}.items()):
            write_jsonl(folder / f"{split}.jsonl", random_rows(count, seed))
        shape = dict(encoder_layers=1, decoder_layers=1, encoder_attention_heads=1, decoder_attention_heads=1)
        self.bart = save_bart(folder / "bart", generation={"max_length": 6}, eos_bias=2.0, spread=0.15, **shape)
        self.t5 = save_t5(folder / "t5", flan=True, max_length=6, num_layers=1, num_decoder_layers=1, num_heads=2)
        (folder / "recipe.yaml").write_text(
            f"model: {{name: {self.bart}, dropout: 0}}\ncandidates: {{count: 2}}\ndecode: {{samples: 2}}\n"
            f"validation: {{revisions: 1, step_0_competes: false}}\ndata: {{train: {folder}/train.jsonl}}\n"
            "train: {steps: 2, batch_size: 2, lr: 2e-3, warmup: 2, precision: float32, micro_batch_tokens: 100}\n"
        )
        for name, path in shipped_files().items():  # the same with buckets that suit a tiny model
            (folder / name).write_text(path.read_text().replace("5e7", "5e3"))

    def run(self, *settings, pool=None, stops=(2,)):
        output = self.folder / f"run-{next(NUMBERS)}"
        if pool and (pool / "candidates").exists():  # a search in 16 bits would find others
            shutil.copytree(pool / "candidates", output / "candidates")
        settings = [x.replace("engine=zero", f"engine={self.folder}/zero") for x in settings]
        for steps in stops:
            launch = Launch(0, 1, 0, (self.folder / f"meet-{next(NUMBERS)}").as_uri())
            config = load_config(
                str(self.folder / "recipe.yaml"), [f"output_dir={output}", f"train.steps={steps}", *settings]
            )
            with mock.patch.object(join, "find_launch", return_value=launch):
                run(config, "test")
            if "deepspeed" in sys.modules:
                sys.modules["deepspeed"].utils.groups._WORLD_GROUP = None
        return output

    def cpu(self, *settings):
        if settings not in self.on_cpu:
            with backend.references(), mock.patch.object(join, "default_device", lambda: torch.device("cpu")):
                self.on_cpu[settings] = self.run(*settings)
        return self.on_cpu[settings]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if IS_PRETENDED:
        from benchmarks.pretend import values

        values.install()
    os.environ["SEGRE_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    return Lab(tmp_path_factory.mktemp("lab"))


@pytest.fixture
def replays(monkeypatch):
    """The passes that have run as graphs."""
    found, apply = [], passes._Replay.apply
    monkeypatch.setattr(passes._Replay, "apply", lambda graphs, *rest: found.append(graphs) or apply(graphs, *rest))
    return found


def steps(folder):
    return [x for row in read_jsonl(folder / "metrics.jsonl") for x in (row["loss"], row["grad_norm"])]


def texts(folder):
    return [[one["tokens"] for one in row["versions"]] for row in read_jsonl(folder / "predictions.jsonl")]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_first_use_checks_the_kernels_and_later_ones_do_not(lab, capsys, dtype):
    for said in (True, False):
        Summarizer.from_pretrained(lab.bart, dtype)
        assert ("Checking the fused kernels" in capsys.readouterr().err) == said
        assert not backend.FAILED


def test_a_wrong_kernel_is_replaced_by_name_and_stays_so(lab, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SEGRE_CACHE", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(norm_triton.AddNorm, "apply", lambda *x, right=norm_triton.AddNorm.apply: 1.1 * right(*x))
        [found] = Summarizer.from_pretrained(lab.bart, "float32").summarize(["a b c"])
    backend.FAILED.clear()
    Summarizer.from_pretrained(lab.bart, "float32")
    failed, said = set(backend.FAILED), capsys.readouterr().err
    backend.FAILED.clear()
    assert failed == {"norm"} and "The fused norm failed its check" in said and said.count("Checking") == 1
    with backend.references():
        [wanted] = Summarizer.from_pretrained(lab.bart, "float32", "cpu").summarize(["a b c"])
    assert found.versions[0].logprobs == pytest.approx(wanted.versions[0].logprobs, abs=1e-4)


@pytest.mark.parametrize("reviser", ["edit", "generate"])
def test_a_whole_run_writes_the_cpus_texts(lab, reviser):
    settings = [f"data.{split}={lab.folder}/held.jsonl" for split in ("validation", "test")]
    settings += ["decode.revisions=1", f"decode.reviser={reviser}"]
    found, wanted = lab.run(*settings), lab.cpu(*settings)
    assert steps(found) == pytest.approx(steps(wanted), rel=1e-3) and texts(found) == texts(wanted)


@pytest.mark.parametrize(
    "settings", ["model.name={t5}", "model.lora.rank=2 engine=fsdp", "data.truncation=chunks data.train={long}"]
)
def test_t5_lora_and_chunks_follow_the_cpu(lab, settings):
    long = write_jsonl(lab.folder / "long.jsonl", [x | {"document": x["document"] * 4} for x in random_rows(2)])
    settings = settings.format(t5=lab.t5, long=long).split()
    wanted = lab.cpu(*(x for x in settings if not x.startswith("engine")))
    assert steps(lab.run(*settings)) == pytest.approx(steps(wanted), rel=1e-3)
    assert steps(lab.run(*settings, BFLOAT16, pool=wanted)) == pytest.approx(steps(wanted), rel=0.06)


@pytest.mark.parametrize("engine", ["single", "ddp", "zero1", "zero2", "zero3", "zero3_offload", "fsdp"])
def test_each_engine_resumes_and_follows_the_cpu(lab, replays, engine):
    if engine.startswith("zero"):
        pytest.importorskip("deepspeed")
    found = lab.run(f"engine={engine}", pool=lab.cpu(), stops=(1, 2))
    assert steps(found) == pytest.approx(steps(lab.cpu()), rel=1e-3)
    lab.run(BFLOAT16, "train.steps=0")  # so that the check's own replays are over
    replays.clear()
    rounded = lab.run(f"engine={engine}", BFLOAT16, pool=lab.cpu())
    assert steps(rounded) == pytest.approx(steps(lab.cpu()), rel=0.06)
    assert (len(replays) > max(2, len(set(replays)))) == (engine in ("single", "ddp", "zero1", "zero2"))


@pytest.mark.parametrize(
    "settings",
    [
        "objective.name=mle",
        "objective.name=brio candidates.method=sample candidates.refresh_every=1 candidates.momentum=0.5",
        "objective.name=gold_p objective.sync_every=1",
        "objective.name=gold_s",
        "objective.name=slic",
        "objective.name=segre_rank train.activation_checkpointing=true",
        "objective.name=mle model.pointer=true objective.coverage_weight=1",
    ],
)
def test_each_objective_follows_the_cpu(lab, settings):
    assert steps(lab.run(*settings.split())) == pytest.approx(steps(lab.cpu(*settings.split())), rel=1e-3)


@pytest.mark.parametrize(
    "settings", ["train.freeze=nothing", "train.freeze=encoder model.revision_memory=draft", "objective.name=brio"]
)
def test_graphs_give_the_updates_of_plain_passes(lab, replays, monkeypatch, settings):
    """With two micro-batches in an update, and several of one shape."""
    settings, pool = [BFLOAT16, *settings.split()], lab.cpu()
    found, count = lab.run(*settings, pool=pool), len(replays)
    monkeypatch.setattr("segre_dist.train.fit.why_not_fused", lambda *_: "switched off")
    wanted = lab.run(*settings, pool=pool)
    assert len(replays) == count > len(set(replays))
    assert steps(found) == pytest.approx(steps(wanted), rel=1e-3 if IS_PRETENDED else 1e-2)


def test_the_defaults_fit_the_card_and_the_log_has_the_speed(lab, capsys):
    settings = [
        BFLOAT16,
        "train.micro_batch_tokens=null",
        "model.dropout=0.1",
        f"train.profile={int(not IS_PRETENDED)}",
    ]
    folder = lab.run(*settings, pool=lab.cpu(), stops=(4,))
    assert "as CUDA graphs up to 12,288" in capsys.readouterr().err
    for row in read_jsonl(folder / "metrics.jsonl"):
        assert row["tokens_per_second"] > row["documents_per_second"] and row["data_wait_seconds"] > 0
        assert not IS_PRETENDED or 0 < row["share_of_peak_rate"] < 1
    assert IS_PRETENDED or '"kernel"' in (folder / "tensorboard" / "updates.pt.trace.json").read_text()


def test_training_goes_on_while_a_checkpoint_is_written_and_its_failure_stops_the_run(lab, monkeypatch):
    written = []

    def write(path, tensors):
        log = path.parents[2] / "metrics.jsonl"
        while len(read_jsonl(log)) < 2:  # which would never come if the first checkpoint held training up
            time.sleep(0.05)
        written.append(path)
        raise OSError("No space left on device")

    monkeypatch.setattr(checkpoint, "write_tensors", write)
    with pytest.raises(UserError, match="No space left"):
        lab.run("objective.name=mle", "train.save_every=1")
    assert len(written) == 1


@pretended
def test_a_tensor_that_is_left_on_the_cpu_is_caught(lab, monkeypatch):
    monkeypatch.setattr("segre_dist.decode.rules.upload", lambda values, device: torch.from_numpy(values))
    with pytest.raises(RuntimeError, match="device"):
        Summarizer.from_pretrained(lab.bart, "float32").summarize(["a b c"])


@pretended
@pytest.mark.usefixtures("lab")
def test_a_read_by_the_host_during_a_capture_is_caught():
    x = torch.ones(2, device=GPU)
    with pytest.raises(RuntimeError, match="capturing"):
        graph.replayable(lambda: x * x.sum().item(), GPU)()


def test_a_stale_buffer_of_a_graph_is_caught(lab, monkeypatch, tmp_path):
    """By the check of the first use, here where one input is not refreshed."""
    monkeypatch.setenv("SEGRE_CACHE", str(tmp_path))
    monkeypatch.setattr(selfcheck.cases, "cases", lambda *_: [])
    monkeypatch.setattr(passes, "inputs_of", lambda x, right=passes.inputs_of: (right(x)[0][1:], right(x)[1]))
    Summarizer.from_pretrained(lab.bart, "bfloat16")
    failed = set(backend.FAILED)
    backend.FAILED.clear()
    assert failed == {"training graphs"}
