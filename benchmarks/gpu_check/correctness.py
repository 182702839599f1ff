"""The kernels' tests, and training on every engine. Nothing here is timed, so they share the device."""

import math
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu_check.plan import Row, Size
from segre_dist.doctor import trial
from segre_dist.doctor.machine import has_engine
from segre_dist.train.fit import CPU_TOKENS

_ROOT = Path(__file__).parents[2]
_STEPS, _MOST_RANKS = 3, 4
_RUN_MEMORY, _RUN_DISK = 28e9, 14e9  # what one run of the real model may take
_TOLERANCE = 0.05  # of an engine's loss and gradient norm against the first engine's


def tests(name: str, file: str) -> Row:
    if not find_spec("triton"):
        return Row(name, status="not installed")
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", "-p", "no:cacheprovider", f"tests/{file}"]
    environment = dict(os.environ)
    if not torch.cuda.is_available():
        command += ["-m", "not slow"]
        environment["TRITON_INTERPRET"] = "1"
    done = subprocess.run(command, capture_output=True, text=True, cwd=_ROOT, env=environment)
    return Row(name, status="failed" if done.returncode else "ok", details={"log": done.stdout + done.stderr})


def _engine(name: str, model: Path, size: Size) -> Row:
    label, folder = f"engine {name}: last loss", model.parent / name
    if not has_engine(name):
        return Row(label, status="not installed")
    rng, batch = np.random.default_rng(0), max(2, size.load.documents // 2)
    lengths = [(size.source_length(rng), size.summary_length(rng)) for _ in range(batch)]
    settings = [f"engine={name}", "model.dropout=0", f"candidates.count={size.load.texts}"]
    settings += [f"train.steps={_STEPS}", f"train.batch_size={batch}"]
    settings += [f"train.micro_batch_tokens={CPU_TOKENS}", "decode.batch_size=8"]  # since they share the card
    ranks = None if name == "single" else min(max(1, torch.cuda.device_count()), _MOST_RANKS)
    try:
        rows = trial.train(folder, model, lengths, settings, ranks)
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return Row(label, status="failed", details={"log": str(error)})
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    details = {"ranks": ranks or 1, "steps": rows}
    return Row(label, rows[-1]["loss"], status="ok" if len(rows) == _STEPS else "failed", details=details)


def _compared(row: Row, first: Row) -> Row:
    if row is first or "steps" not in row.details or "steps" not in first.details:
        return row
    pairs = zip(row.details["steps"], first.details["steps"], strict=False)
    agree = all(math.isclose(a[key], b[key], rel_tol=_TOLERANCE) for a, b in pairs for key in ("loss", "grad_norm"))
    return replace(row, baseline=first.value, status=row.status if agree else "failed")


def measure(model: Path, size: Size, engines: Sequence[str]) -> list[Row]:
    memory = torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0
    at_once = max(1, int(min(memory / _RUN_MEMORY, shutil.disk_usage(model).free / _RUN_DISK)))
    files = {"kernel tests": "on_device.py"} | ({"tiny runs beside the CPU's": "on_gpu.py"} if memory else {})
    with ThreadPoolExecutor(len(files)) as testers, ThreadPoolExecutor(at_once) as trainers:
        tested = testers.map(tests, files, files.values())
        rows = list(trainers.map(lambda name: _engine(name, model, size), engines))
    return [*tested, *(_compared(row, rows[0]) for row in rows)]
