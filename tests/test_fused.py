"""Starts the tests of the fused kernels, each kind in a process of its own."""

import json
import os
import sys
from functools import partial
from importlib.util import find_spec

import pytest
import torch
from torch.testing import assert_close

from conftest import ROOT, checkpoint_tensors, command
from tiny import read_jsonl

AT_START = dict(os.environ)  # before conftest.py hides the GPUs
ON_DEVICE = [sys.executable, "-m", "pytest", "--noconftest", "-q", ROOT / "tests" / "on_device.py"]
# Bytes of shared memory that one block may have, from the CUDA programming guide.
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}

needs_triton = pytest.mark.skipif(find_spec("triton") is None, reason="needs triton")


@needs_triton
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_under_the_interpreter(marks):
    done = command(*ON_DEVICE, "-m", marks, env=os.environ | {"TRITON_INTERPRET": "1"}, cwd=ROOT)
    assert " passed" in done.stdout


@needs_triton
@pytest.mark.slow
def test_on_a_gpu():
    probe = "from segre_kernels.backend import *; print(torch.cuda.is_available() and uses_triton(torch.device(0)))"
    if command(sys.executable, "-c", probe, env=AT_START).stdout.strip() != "True":
        pytest.skip("needs a GPU")
    assert " skipped" not in command(*ON_DEVICE, env=AT_START, cwd=ROOT).stdout


@needs_triton
@pytest.mark.slow
@pytest.mark.parametrize("card", SHARED_MEMORY)
def test_every_kernel_compiles_without_spills(card, tmp_path):
    environment = os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}
    done = command(sys.executable, ROOT / "tests" / "compile_kernels.py", card, env=environment)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    defined = [
        line.split()[1].partition("(")[0]
        for path in (ROOT / "kernels").rglob("*_triton.py")
        for line in path.read_text().splitlines()
        if line.startswith("def ") and "_kernel(" in line
    ]
    assert defined and {row["kernel"] for row in rows} == set(defined)
    assert [row for row in rows if row["spilled"] or row["shared"] > SHARED_MEMORY[card]] == []


def test_nothing_needs_triton(bart):
    """Even with the interpreter asked for."""
    script = f"""
import sys
sys.modules["triton"] = None
import torch
from segre_dist import Summarizer
from segre_kernels.backend import why_not_triton
import segre_dist.pipeline.run
print(why_not_triton(torch.device("cpu")), len(Summarizer.from_pretrained({str(bart)!r}).summarize(["a b c"])))
"""
    done = command(sys.executable, "-c", script, env=os.environ | {"TRITON_INTERPRET": "1"})
    assert done.stdout == "triton is not installed 1\n"


@needs_triton
@pytest.mark.slow
def test_a_run_through_the_interpreter_equals_the_cpu_path(recipe, go, tmp_path, monkeypatch):
    """From the search for candidates to the weights after two updates.

    With its usual epsilon of 1e-8, Adam would turn the rounding of a gradient that happens to be 0 into a step.
    """
    start = "import functools, torch, segre_dist.cli\n"
    start += "torch.optim.AdamW = functools.partial(torch.optim.AdamW, eps=1e-6)\nsegre_dist.cli.main()"
    monkeypatch.setattr(torch.optim, "AdamW", partial(torch.optim.AdamW, eps=1e-6))
    settings = ["data.limit.train=3", "train.steps=2", "decode.max_length=7", "objective.edit_weight=0.5"]
    settings += ["data.validation=null", "data.test=null", "model.dropout=0"]  # the fused norm draws other masks
    fused, environment = tmp_path / "fused", os.environ | {"TRITON_INTERPRET": "1"}
    command(sys.executable, "-c", start, "train", recipe, f"output_dir={fused}", *settings, env=environment)
    plain = go(*settings)
    for found, wanted in zip(*(read_jsonl(run / "metrics.jsonl") for run in (fused, plain)), strict=True):
        names = [name for name in wanted if name.startswith(("loss", "reward", "distance", "grad_norm"))]
        assert [found[name] for name in names] == pytest.approx([wanted[name] for name in names], rel=1e-4, abs=1e-6)
    found, wanted = checkpoint_tensors(fused), checkpoint_tensors(plain)
    assert any(not found[name].equal(wanted[name]) for name in wanted), "the kernels should round in their own way"
    assert_close(found, wanted, atol=2e-5, rtol=1e-3)
