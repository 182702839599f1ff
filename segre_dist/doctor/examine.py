"""All checks in order. One that breaks is reported, and the rest still run."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from segre_dist.doctor import machine, trial
from segre_dist.doctor.machine import Finding
from segre_dist.model.precision import resolve_dtype
from segre_kernels import cases
from segre_kernels.backend import why_not_fused

_LOGPROB_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.15}


def examine(device: torch.device) -> Iterator[Finding]:
    yield from machine.findings(device)
    dtype, is_fused = resolve_dtype("auto", device), not why_not_fused(device)
    advice = "Set SEGRE_KERNELS=reference to run without the fused kernels." if is_fused else "Reinstall the package."

    def attempt(subject: str, check: Callable[[], tuple[str, bool]]) -> Finding:
        try:
            found, passed = check()
        except Exception as error:  # a compiler or a driver may raise anything
            found, passed = f"{type(error).__name__}: {error}", False
        return Finding(subject, found) if passed else Finding(subject, found, "failed", advice)

    if is_fused:
        load = cases.PAPERS_BATCH if device.type == "cuda" else cases.SMALL_BATCH
        try:
            for case in cases.cases(load, device, dtype):
                yield attempt(case.name, partial(_within, case.error, case.tolerance))
        except RuntimeError as error:  # after some faults, the device refuses even to make the next inputs
            yield Finding("the other kernels", str(error), "failed", advice)
    with TemporaryDirectory() as folder:
        model = trial.save_random_model(Path(folder, "model"), trial.tiny_config(), 7, torch.device("cpu"))
        yield attempt("training", partial(_train, Path(folder, "trial"), model))
        search = partial(trial.search_error, model, device)
        yield attempt("search", partial(_within, search, _LOGPROB_TOLERANCE[dtype]))


def _within(measure: Callable[[], float], tolerance: float) -> tuple[str, bool]:
    error = measure()
    return f"error {error:.2g}, at most {tolerance:g} allowed", error <= tolerance


def _train(folder: Path, model: Path) -> tuple[str, bool]:
    settings = ["candidates.count=2", "model.dropout=0", "train.steps=2", "train.lr=1e-3", "objective.nll_weight=1"]
    first, second = (row["loss_nll_draft"] for row in trial.train(folder, model, [(30, 8), (11, 6)], settings))
    return f"an update took a tiny model's NLL from {first:.2f} to {second:.2f}", second < first
