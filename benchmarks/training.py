"""One whole update of the default objective: forward, rewards, backward, clipping, AdamW and the moving average."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.stock_segre import StockSegre
from segre_dist.config import CandidatesConfig, DecodeOptions, ObjectiveConfig, TrainConfig
from segre_dist.data.packing import Request
from segre_dist.decode.frozen import FrozenModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.settings import Search
from segre_dist.model.precision import default_device, resolve_dtype
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.segre import SeGRe
from segre_dist.model.weights import build
from segre_dist.objectives import Segre
from segre_dist.objectives.base import Example
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World
from segre_dist.train.memory import peak_memory_gb
from segre_dist.train.update import Updater

_RATE = 1e-6


class Updated(NamedTuple):
    seconds: float
    peak_memory_gb: float
    loss: float
    grad_norm: float


def make_requests(model: str, documents: Sequence[str], summaries: Sequence[str]) -> list[Request]:
    """With the model's own 16 diverse candidates, and drafts drawn as in training."""
    pretrained, device, settings = Pretrained.open(model), default_device(), CandidatesConfig()
    limit, read = pretrained.extras.max_source_length, pretrained.load_weights().__getitem__
    sources = [text.tokens for text in pretrained.tokenizer.encode(documents, limit)]
    references = pretrained.tokenizer.encode_summaries(summaries, limit)
    search = Search.of(pretrained, DecodeOptions()).for_candidates(settings)
    pools = draft_candidates(FrozenModel(pretrained, read, device, resolve_dtype("auto", device)), sources, search)
    objective, rng = Segre(ObjectiveConfig(semantic_share=0), pretrained, read, device), np.random.default_rng(0)
    return [
        objective.request(Example(source, reference, [one.text for one in pool]), rng)
        for source, reference, pool in zip(sources, references, pools, strict=True)
    ]


def updater(model: str, dtype: str, dropout: float | None = None) -> Updater:
    pretrained, device, config = Pretrained.open(model).with_extras(revises=True), default_device(), TrainConfig()
    network = build(SeGRe, pretrained.training_config(dropout), True, pretrained.load_weights().pop, device)
    engine = SingleEngine(network, config, resolve_dtype(dtype, device), World(device))
    objective = Segre(ObjectiveConfig(), pretrained, engine.read, device)
    return Updater(engine, objective, pretrained, config.micro_batch_tokens, seed=0)


def ours(model: str, requests: Sequence[Request], dtype: str, dropout: float | None = None) -> Updated:
    update = updater(model, dtype, dropout).update
    return _timed(lambda batch, rate: update(1, [""] * len(batch), batch, rate), requests)


def stock(
    model: str, requests: Sequence[Request], dtype: str, dropout: float | None = None, at_a_time: int = 1
) -> Updated:
    pretrained, device = Pretrained.open(model).with_extras(revises=True), default_device()
    peer = StockSegre(pretrained, dropout, device, resolve_dtype(dtype, device))
    return _timed(lambda batch, rate: peer.update(batch, rate, at_a_time), requests)


def _timed(update: Callable[[Sequence[Request], float], dict[str, float]], requests: Sequence[Request]) -> Updated:
    update(requests[:1], 0.0)
    started = time.perf_counter()
    result = update(requests, _RATE)
    seconds = time.perf_counter() - started
    return Updated(seconds, peak_memory_gb(default_device()), result["loss"], result["grad_norm"])
