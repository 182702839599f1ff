"""The CUDA path on the pretend GPU, which is no run on a GPU."""

import json
import sys

import pytest

from benchmarks.pretend.stub import can_build, environment
from conftest import ROOT, command

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not can_build(), reason="needs the CUDA build of torch")]


def test_whole_runs(tmp_path):
    call = [sys.executable, "-m", "pytest", "--noconftest", "-q", "--tb=short", ROOT / "tests" / "on_gpu.py"]
    done = command(*call, env=environment(tmp_path) | {"TRITON_INTERPRET": "1"}, cwd=ROOT, timeout=1200)
    assert " passed" in done.stdout and " skipped" not in done.stdout


def test_the_host_issues_few_launches_and_little_travels():
    only = ["--only", "default", "zero2", "zero3", "fsdp", "search"]
    rows = json.loads(command(sys.executable, "-m", "benchmarks.pretend", "--json", *only, cwd=ROOT).stdout)
    limits = {"default": (1500, 250, 7), "zero2": (1500, 250, 7), "zero3": (5500, 250, 9), "fsdp": (5500, 250, 9)}
    for name, most in limits.items():
        found = [rows[name][key] for key in ("launches", "collectives", "bytes_per_parameter")]
        assert all(0 < x <= limit for x, limit in zip(found, most, strict=True)), (name, found)
    assert 0 < rows["search"]["launches"] <= 40
