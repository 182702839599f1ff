"""Whole updates: their memory, and their speed beside the device's matrix rate and stock `transformers`."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks import cost, training
from benchmarks.gpu_check.plan import Row, Size, seconds, sweep
from benchmarks.stock_segre import StockSegre
from segre_dist.data.tokenizer import Text
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device, resolve_dtype
from segre_dist.objectives.base import Example
from segre_dist.objectives.rewards import RewardBatch, rouge1
from segre_dist.objectives.segre import comparisons_of
from segre_dist.train.fit import CPU_TOKENS
from segre_dist.train.memory import peak_memory_gb
from segre_dist.train.sampler import plan_update
from segre_dist.train.update import Updater

_RATE = 1e-6
_GPUS, _CARD_GB = 4, 24  # the paper's machine
_LONGEST = 142 / 80  # bart-large-cnn's length limit, over a usual summary

Batches = Sequence[Sequence[Request]]


def _request(updater: Updater, size: Size, rng: np.random.Generator, source: int, summaries: Sequence[int]) -> Request:
    reference, *pool = (Text(size.tokens(rng, length)) for length in summaries)
    return updater.objective.request(Example(size.tokens(rng, source), reference, pool), rng)


def _batch(updater: Updater, size: Size, rng: np.random.Generator) -> list[Request]:
    texts = range(size.load.texts + 1)
    return [
        _request(updater, size, rng, size.source_length(rng), [size.summary_length(rng) for _ in texts])
        for _ in range(size.load.documents)
    ]


def _micro_batches(updater: Updater, requests: Sequence[Request]) -> list[list[Request]]:
    [plan] = plan_update([request.size for request in requests], 1, updater.micro_batch_tokens)
    return [[requests[item] for item in items] for items in plan]


def _update(updater: Updater, requests: Sequence[Request]) -> None:
    updater.update(1, [""] * len(requests), requests, _RATE)


def _memory(updater: Updater, size: Size, candidates: int) -> Row:
    """One GPU's share of the paper's batch, every text at its limit. Nothing is sharded, so an engine needs no more."""
    device, rng, load = default_device(), np.random.default_rng(0), size.load
    summaries = [round(load.length * _LONGEST)] * (candidates + 1)
    requests = [_request(updater, size, rng, load.source, summaries) for _ in range(max(1, load.documents // _GPUS))]
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    for _ in range(2):  # Adam's moments exist from the second
        _update(updater, requests)
    largest = max(_micro_batches(updater, requests), key=len)
    details = {f"formula for zero2 on {_GPUS} ranks": cost.memory_gb(size.backbone, largest, "zero2", _GPUS)}
    details["reserved"] = torch.cuda.max_memory_reserved() / 1e9
    peak, formula = peak_memory_gb(device), cost.memory_gb(size.backbone, largest)
    return Row(f"memory, {candidates} candidates", peak, "GB", formula, at_most=_CARD_GB, details=details)


def _rewards(updater: Updater, size: Size, requests: Sequence[Request], update_seconds: float) -> Row:
    """The lexical reward and the edit distances. The semantic reward is a pass of the encoders, and not in this."""
    is_word_V, parts = np.arange(size.config.vocab_size) > 4, _micro_batches(updater, requests)

    def pack(_: int) -> list[RewardBatch]:
        return [
            RewardBatch.of([x for request in part for x in comparisons_of(request)], is_word_V, default_device())
            for part in parts
        ]

    batches = pack(0)
    spent = seconds(lambda _: [(rouge1(batch), replace(batch).distances) for batch in batches], size.repeats)
    details = {"seconds": spent, "seconds to pack the texts": seconds(pack, size.repeats)}
    return Row("rewards' share of an update", 100 * spent / update_seconds, "%", at_most=1, details=details)


def _matrix_rate(size: Size, device: torch.device, dtype: torch.dtype) -> float:
    a, b = torch.randn(2, size.matrix, size.matrix, device=device, dtype=dtype)
    return 10 * 2 * size.matrix**3 / seconds(lambda _: [a @ b for _ in range(10)], size.repeats)


def _time_ours(updater: Updater, batches: Batches) -> float:
    for batch in batches:  # so that every graph is there, as later in a run
        _update(updater, batch)
    return seconds(lambda repeat: _update(updater, batches[repeat]), len(batches) - 1)


def _time_stock(peer: StockSegre, batches: Batches, documents: int) -> float:
    return seconds(lambda repeat: peer.update(batches[repeat], _RATE, documents), len(batches) - 1)


def _a_ranks_share(updater: Updater, batches: Batches) -> Row:
    shares = [batch[: max(1, len(batch) // 8)] for batch in batches]
    replayed, plain = (_time_ours(x, shares) for x in (updater, replace(updater, replayed_tokens=0)))
    return Row("an eighth of the update, beside no graphs", replayed, "s", plain)


def measure(model: Path, size: Size) -> Iterator[Row]:
    """Every repeat has lengths of its own, as in a real run, and both sides get the same ones."""
    device, rng = default_device(), np.random.default_rng(0)
    dtype = resolve_dtype("auto", device)
    rate = _matrix_rate(size, device, dtype)
    yield Row("matrix rate", rate / 1e12, "TFLOP/s")

    updater = training.updater(str(model), "auto")
    batches = [_batch(updater, size, rng) for _ in range(size.repeats + 1)]
    small_card = replace(updater, micro_batch_tokens=CPU_TOKENS, replayed_tokens=0)
    yield from (_memory(small_card, size, candidates) for candidates in (size.load.texts, 4 * size.load.texts))
    del small_card
    ours = _time_ours(updater, batches)
    yield Row("update's peak memory", peak_memory_gb(device), "GB", cost.memory_gb(size.backbone, batches[0]))
    yield _rewards(updater, size, batches[0], ours)
    yield _a_ranks_share(updater, batches)
    operations = np.median([sum(cost.operations(size.backbone, one) for one in batch) for batch in batches[1:]]).item()
    details = {"operations": operations, "train.micro_batch_tokens": updater.micro_batch_tokens}
    yield Row("update's share of the matrix rate", 100 * operations / ours / rate, "%", at_least=40, details=details)

    del updater
    gc.collect()
    torch.cuda.empty_cache()
    peer = StockSegre(ModelFolder.open(model).with_spec(revises=True), None, device, dtype)
    sizes = [documents for documents in size.peer_batches if documents <= size.load.documents]
    peers = sweep(lambda documents: _time_stock(peer, batches, documents), sizes)
    best = min(peers.values())
    yield Row("update", ours, "s", best, details={"transformers by documents at a time": peers})
    yield Row("update's speed-up", best / ours, "x", at_least=2)
