import os
import sys

import pytest
import torch

from conftest import CPU, command
from segre_dist import Summarizer
from segre_dist.doctor import machine, trial
from segre_kernels import cases
from segre_kernels.backend import why_not_fused

DOCTOR = [sys.executable, "-c", "from segre_dist.cli.doctor import app; app()"]


@pytest.mark.slow
def test_it_checks_every_kernel_training_and_search_offline():
    pytest.importorskip("triton")
    lines = command(*DOCTOR, env=os.environ | {"TRITON_INTERPRET": "1", "HF_HUB_OFFLINE": "1"}).stdout.splitlines()
    passed = {line.removeprefix("ok").strip().rpartition(": ")[0] for line in lines if line.startswith("ok")}
    assert passed > {"training", "search", *(case.name for case in cases.cases(cases.SMALL_BATCH, CPU, torch.half))}


@pytest.mark.slow
def test_a_broken_installation_fails_with_advice_and_the_rest_still_runs(tmp_path):
    (tmp_path / "triton").mkdir()
    (tmp_path / "triton" / "__init__.py").write_text("raise ImportError('libcuda.so is missing')")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    output = command(*DOCTOR, fails=True, env=os.environ | {"TRITON_INTERPRET": "1", "PYTHONPATH": path}).stdout
    assert "failed edit distance: ImportError: libcuda.so is missing\n       Set SEGRE_KERNELS=reference" in output
    assert "ok     packed causal attention" in output


@pytest.mark.parametrize("fault", [1.1, torch.nan])
def test_a_wrong_kernel_is_outside_its_tolerance(fault):
    def function(x):
        return [x, x if why_not_fused(CPU) == "SEGRE_KERNELS=reference" else x * fault]

    case = cases.Case("wrong", "norm", function, [torch.ones(9, dtype=torch.bfloat16)])
    assert not case.error() <= case.tolerance


def test_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", None)
    found = {finding.subject: finding for finding in machine.findings(CPU)}
    assert torch.__version__.partition("+")[0] in found["versions"].found
    assert found["engines"].found == "single, ddp, fsdp"
    assert "pip install deepspeed" in found["engines"].advice


def test_the_random_model_has_the_lengths_that_were_asked_for(tmp_path):
    model = trial.save_random_model(tmp_path, trial.tiny_config(), 9, CPU)
    [summary] = Summarizer.from_pretrained(model).summarize(["abc"])
    assert len(summary.versions[0].tokens) == 9 - 1
