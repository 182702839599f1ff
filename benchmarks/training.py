"""One whole update of SeGRe or BRIO: forward, rewards, backward, clipping, AdamW and the moving average."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from benchmarks.stock_brio import StockBrio
from benchmarks.stock_segre import StockSegre
from benchmarks.stock_trainer import StockTrainer
from segre_dist.config import CandidatesConfig, Config, DataConfig, DecodeOptions, Freeze, TrainConfig
from segre_dist.config.objectives import objective_config
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.model.batch import Request
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device, resolve_dtype
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from segre_dist.objectives import OBJECTIVES, build_objective
from segre_dist.objectives.base import Example, Sample
from segre_dist.objectives.notes import RougeMean
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World
from segre_dist.train.fit import fit
from segre_dist.train.memory import peak_memory_gb
from segre_dist.train.update import Updater

_RATE, _WARM_UP_TOKENS = 1e-6, 16
_PEERS: dict[str, Callable[..., StockTrainer]] = {"segre": StockSegre, "brio": StockBrio}


class Updated(NamedTuple):
    seconds: float
    peak_memory_gb: float
    loss: float
    grad_norm: float
    activations_gb: float  # what autograd kept, summed over the micro-batches
    negligible: float = 0.0


def make_requests(model: str, documents: Sequence[str], summaries: Sequence[str], name: str = "segre") -> list[Request]:
    """With the model's own 16 diverse candidates, and drafts drawn as in training."""
    pretrained, device, settings = ModelFolder.open(model), default_device(), CandidatesConfig()
    limit, read = pretrained.tokenizer.max_source_length, pretrained.load_weights().__getitem__
    sources = [text.tokens for text in pretrained.tokenizer.encode(documents, limit)]
    references = pretrained.tokenizer.encode_summaries(summaries, limit)
    search = Search.of(pretrained, DecodeOptions()).for_candidates(settings)
    pools = draft_candidates(InferenceModel(pretrained, read, device, resolve_dtype("auto", device)), sources, search)
    config, rng, requests = objective_config(name=name, semantic_share=0), np.random.default_rng(0), []
    objective, quality = build_objective(config, pretrained, read, device), RougeMean(config, pretrained, device)
    for source, reference, summary, pool in zip(sources, references, summaries, pools, strict=True):
        example = Example(source, reference, [one.text for one in pool])
        [notes] = quality([Sample(example, summary, [pretrained.tokenizer.decode(one.text.tokens) for one in pool])])
        requests.append(objective.request(replace(example, notes={"quality": notes}), rng))
    return requests


def _opened(model: str, name: str) -> ModelFolder:
    return ModelFolder.open(model).with_spec(revises=OBJECTIVES[name].revises)


def updater(
    model: str, dtype: str, dropout: float | None = None, name: str = "segre", freeze: Freeze = "nothing"
) -> Updater:
    pretrained, device, config = _opened(model, name), default_device(), TrainConfig()
    recipe = Config(data=DataConfig(train=""), objective=objective_config(name=name))
    fitted = fit(recipe, pretrained.spec, resolve_dtype(dtype, device), World(device))
    network = build(Seq2Seq, pretrained.spec.with_dropout(dropout), pretrained.load_weights().pop, device)
    network.freeze(freeze)
    engine = SingleEngine(network, config, resolve_dtype(dtype, device), World(device))
    objective = build_objective(recipe.objective, pretrained, engine.read, device)
    return Updater(engine, objective, pretrained, fitted.micro_batch_tokens, 0, fitted.replayed_tokens)


def ours(
    model: str,
    requests: Sequence[Request],
    dtype: str,
    dropout: float | None = None,
    name: str = "segre",
    freeze: Freeze = "nothing",
) -> Updated:
    update, gradients = updater(model, dtype, dropout, name, freeze).update, []

    def watch(module: nn.Module, inputs: object, scores: Any) -> None:
        if isinstance(module, Seq2Seq):
            scores.logp_N.register_hook(lambda gradient_N: gradients.append(gradient_N.abs()))

    def step(batch: Sequence[Request], rate: float) -> dict[str, float]:
        gradients.clear()
        return update(1, [""] * len(batch), batch, rate)

    with nn.modules.module.register_module_forward_hook(watch):
        updated = _timed(step, requests)
    # The share of tokens whose backward pass could be left out at the price of 1% of the gradient at their scores.
    running_N = torch.cat(gradients).sort().values.cumsum(0)
    return updated._replace(negligible=float((running_N <= 0.01 * running_N[-1]).float().mean()))


def stock(
    model: str,
    requests: Sequence[Request],
    dtype: str,
    dropout: float | None = None,
    at_a_time: int = 1,
    name: str = "segre",
) -> Updated:
    device = default_device()
    peer = _PEERS[name](_opened(model, name), dropout, device, resolve_dtype(dtype, device))
    return _timed(lambda batch, rate: peer.update(batch, rate, at_a_time), requests)


class _Kept(saved_tensors_hooks):
    """Counts the bytes that autograd keeps beside the weights."""

    def __init__(self) -> None:
        super().__init__(self._pack, self._unpack)
        self.bytes = 0
        self._storages: dict[int, int] = {}

    def _pack(self, x: Tensor) -> Tensor:
        if not isinstance(x if x._base is None else x._base, nn.Parameter):
            self._storages[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
        return x.detach()

    def _unpack(self, x: Tensor) -> Tensor:
        self.bytes += sum(self._storages.values())
        self._storages.clear()
        return x


def _timed(update: Callable[[Sequence[Request], float], dict[str, float]], requests: Sequence[Request]) -> Updated:
    update([replace(requests[0], source=requests[0].source[:_WARM_UP_TOKENS])], 0.0)
    kept, started = _Kept(), time.perf_counter()
    with kept:
        result = update(requests, _RATE)
    seconds = time.perf_counter() - started
    return Updated(seconds, peak_memory_gb(default_device()), result["loss"], result["grad_norm"], kept.bytes / 1e9)
