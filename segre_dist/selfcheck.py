"""Compares each fused kernel and graph with its reference, once for each pair of card and versions.

One that fails is replaced by its reference. The verdicts lie in the cache's folder.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import segre_kernels
from segre_dist import __version__, console
from segre_dist.data.token_cache import cache_folder
from segre_dist.data.tokenizer import SpecialTokens, Text, Tokens
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.errors import UserError
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.flat import flatten
from segre_dist.model.folder import ModelFolder
from segre_dist.model.padding import padded_batch, without_padding
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.spec import Architecture, ModelSpec
from segre_dist.model.weights import build, skeleton
from segre_dist.parallel.passes import Passes
from segre_dist.store.records import Record, digest, digest_of_files
from segre_kernels import cases
from segre_kernels.attention import implementation
from segre_kernels.backend import FAILED, Kernel, why_not_fused

_TINY = Architecture(64, 128, 64, 1, 2, 64, 1, 2, 64, "gelu", False, 1, 0.0, 0.0, 0.0)


def check_device(pretrained: ModelFolder, device: torch.device, dtype: torch.dtype) -> None:
    if device.type != "cuda" or why_not_fused(device):
        return
    record, verdict = _record(device, dtype), dict[str, Any]()
    with suppress(UserError):  # a damaged verdict is made again
        verdict = record.read()
    failed: dict[Kernel, str] = verdict.get("failed", {})
    FAILED.update(failed)
    if not verdict.get("complete"):
        console.say(f"Checking the fused kernels on this {torch.cuda.get_device_name(device)}, once for these versions")
        with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([device]):
            for kernel, error, tolerance in _checks(pretrained, device, dtype):
                if kernel not in failed and (fault := _fault(error, tolerance)):
                    FAILED.add(kernel)
                    # At once, since some faults spoil the device for this process. The next one then goes on from here.
                    _store(record, failed := failed | {kernel: fault}, complete=False)
        _store(record, failed, complete=True)
    for kernel, fault in failed.items():
        _warn_once(kernel, fault, record.path)


def _store(record: Record, failed: dict[Kernel, str], complete: bool) -> None:
    with suppress(OSError):  # a cache that cannot be written only costs the check each time
        record.path.parent.mkdir(parents=True, exist_ok=True)
        record.write({"failed": failed, "complete": complete})


@cache
def _versions() -> str:
    found = [__version__, torch.__version__, digest_of_files(sorted(Path(segre_kernels.__file__).parent.glob("*.py")))]
    for package in ("triton", "flash-attn"):
        with suppress(PackageNotFoundError):
            found.append(version(package))
    return digest(*found)


def _record(device: torch.device, dtype: torch.dtype) -> Record:
    key = digest(torch.cuda.get_device_name(device), str(dtype), _versions())
    return Record(cache_folder() / "devices" / f"{key[:16]}.json", 1)


@cache
def _warn_once(kernel: str, fault: str, path: Path) -> None:
    console.warn(
        f"The fused {kernel} failed its check on this GPU ({fault}), so the slower reference runs in its place. "
        f"To check again, delete {path}."
    )


def _fault(measure: Callable[[], float], tolerance: float) -> str | None:
    try:
        error = measure()
    except torch.OutOfMemoryError:  # which says nothing about the kernel
        raise
    except Exception as raised:  # a compiler or a driver may raise anything
        return f"{type(raised).__name__}: {' '.join(str(raised).split())[:200]}"
    return None if error <= tolerance else f"an error of {error:.2g}, where {tolerance:g} is allowed"


def _checks(
    pretrained: ModelFolder, device: torch.device, dtype: torch.dtype
) -> Iterator[tuple[Kernel, Callable[[], float], float]]:
    yield from ((case.kernel, case.error, case.tolerance) for case in cases.cases(cases.SMALL_BATCH, device, dtype))
    tokenizer = replace(pretrained.tokenizer, special=SpecialTokens(2, 0, 2, 1, 0, 2), max_source_length=64)
    tiny, generator = replace(pretrained, spec=ModelSpec(_TINY, revises=True), tokenizer=tokenizer), torch.Generator()
    shapes = skeleton(Seq2Seq, tiny.spec).state_dict()
    weights = {name: 0.1 * torch.randn(x.shape, generator=generator) + ("norm" in name) for name, x in shapes.items()}
    yield "search graphs", partial(_search_error, InferenceModel(tiny, weights.__getitem__, device, dtype)), 1e-3
    if implementation(device, dtype, 64).is_fused:
        model = build(Seq2Seq, tiny.spec, weights.__getitem__, device)
        yield "training graphs", partial(_training_error, model, tiny, device, dtype), cases.TOLERANCES[dtype]


def _tokens(rng: np.random.Generator, *lengths: int) -> list[Tokens]:
    return [np.array([0, *rng.integers(4, _TINY.vocab_size, length), 2], np.int32) for length in lengths]


def _search_error(inference: InferenceModel) -> float:
    def scores() -> Tensor:
        found = draft_candidates(inference, _tokens(np.random.default_rng(0), 9), Search(2, 5, 5, groups=2))
        return torch.tensor([x for pool in found for one in pool for x in one.logprobs])

    replayed = scores()
    FAILED.add("search graphs")
    try:
        return cases.relative_error([replayed], [scores()])
    finally:
        FAILED.remove("search graphs")


def _training_error(model: Seq2Seq, tiny: ModelFolder, device: torch.device, dtype: torch.dtype) -> float:
    """Of the second of two batches of one shape, which is a replay on other values."""
    flatten(model)
    passes, rng = Passes(model, partial(torch.autocast, "cuda", dtype, cache_enabled=False)), np.random.default_rng(0)

    def results(request: Request, replays: bool) -> list[Tensor]:
        batch = ScoreBatch.of([request], tiny.special, tiny.spec.revision_memory, device)
        scores = without_padding(passes(padded_batch([request], tiny, device) if replays else batch), batch)
        trained = [x for x in model.parameters() if x.requires_grad]
        gradients = torch.autograd.grad((scores.logp_N + scores.mean_logp_N).sum(), trained)
        return [scores.logp_N.detach(), torch.cat([x.flatten() for x in gradients])]

    for length in (9, 11):
        source, draft, *texts = _tokens(rng, 2 * length, length, 3, length)
        found = results(request := Request(source, [Text(texts[0])], draft, [Text(texts[1])]), True)
    return cases.relative_error(found, results(request, False))
