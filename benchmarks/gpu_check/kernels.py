"""Each kernel beside its reference, on one update's or one search step's worth of input."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu_check.plan import Row, Size, seconds
from segre_dist.model.precision import default_device, resolve_dtype
from segre_kernels.backend import references
from segre_kernels.cases import Case, cases

_CALLS = 10  # between two waits for the device


def _milliseconds(case: Case, size: Size) -> float:
    def calls(_: int) -> None:
        for _ in range(_CALLS):
            case.run()

    return 1e3 * seconds(calls, size.repeats) / _CALLS


def measure(model: Path, size: Size) -> Iterator[Row]:
    device = default_device()
    for case in cases(size.load, device, resolve_dtype("auto", device)):
        error, ours = case.error(), _milliseconds(case, size)
        with references():
            baseline = _milliseconds(case, size)
        details = {"error": error, "tolerance": case.tolerance}
        yield Row(
            case.name, ours, "ms", baseline, status="ok" if error <= case.tolerance else "failed", details=details
        )
