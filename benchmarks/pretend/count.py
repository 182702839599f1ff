"""Counts on the pretend GPU, in a process that has preloaded it.

The model has BART-large's depth and a sixteenth of its width, and the engines' buckets shrink with it. The engine and
the micro-batches are those that the full size would get. No value is computed. Triton compiles and launches for real.
"""

import json
import os
import resource
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import BartConfig

from benchmarks.pretend.stub import counter
from benchmarks.pretend.values import hide_values
from segre_dist.config import DecodeOptions
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.decode.encoded import EncodedBatch
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.doctor.trial import save_random_model
from segre_dist.model.backbones import architecture_of
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import build, count_parameters
from segre_dist.objectives import build_objective
from segre_dist.objectives.base import Example
from segre_dist.parallel import ddp
from segre_dist.parallel.select import choose_engine
from segre_dist.parallel.world import World
from segre_dist.parallel.zero_settings import shipped_files
from segre_dist.recipe import load_config
from segre_dist.train.fit import fit
from segre_dist.train.update import Updater

_GPU, _RANKS, _NARROWER = torch.device("cuda", 0), 8, 16
_FULL = ModelSpec(architecture_of(BartConfig(vocab_size=50264)), revises=True)


def _narrow_model(folder: Path) -> ModelFolder:
    sizes = {"attention_heads": 1, "ffn_dim": 4096 // _NARROWER}
    halves: dict[str, Any] = {f"{half}_{key}": x for half in ("encoder", "decoder") for key, x in sizes.items()}
    shape = BartConfig(vocab_size=50264 // _NARROWER, d_model=1024 // _NARROWER, **halves)
    return ModelFolder.open(save_random_model(folder / "model", shape, 22, torch.device("cpu"))).with_spec(revises=True)


def _examples(documents: int, candidates: int) -> list[Example]:
    """As long as CNN/DailyMail's."""
    rng = np.random.default_rng(0)

    def text(mean: int, spread: int, most: int) -> Tokens:
        return np.array([0, *rng.integers(5, 3000, int(np.clip(rng.normal(mean, spread), 20, most - 2))), 2], np.int32)

    return [
        Example(text(850, 350, 1024), Text(text(68, 20, 256)), [Text(text(80, 15, 141)) for _ in range(candidates)])
        for _ in range(documents)
    ]


def _counts(work: Callable[[], object]) -> np.ndarray:
    """Meanwhile the host reads zeros from the device."""
    counters = [counter(name) for name in ("launches", "syncs", "collectives", "sent")]
    before, counter("blank").value = [x.value for x in counters], 1
    work()
    counter("blank").value = 0
    return np.array([x.value for x in counters]) - before


def _row(counts: np.ndarray, parameters: int) -> dict[str, Any]:
    calls = dict(zip(("launches", "syncs", "collectives"), map(round, counts[:3].tolist()), strict=True))
    return calls | {"bytes_per_parameter": round(counts[3].item() / parameters, 2)}


def _update(name: str, pretrained: ModelFolder, world: World, folder: Path) -> dict[str, Any]:
    """`single` is one GPU with the same share of the documents."""
    config = load_config("cnndm", [] if name == "default" else [f"engine={name}"])
    examples = _examples(config.train.batch_size, config.candidates.count)
    if name == "single":
        world, examples = World(_GPU), examples[::_RANKS]
    with mock.patch.object(World, "gather", lambda _, value: [value]):  # the other ranks are not there
        fitted = fit(config, _FULL, torch.bfloat16, world)
    config = config.changed(engine=fitted.engine)
    if shipped := shipped_files().get(fitted.engine):
        zero = json.loads(shipped.read_text())["zero_optimization"]
        zero = {key: int(x / _NARROWER**2) if isinstance(x, float) else x for key, x in zero.items()}
        if "stage3_param_persistence_threshold" in zero:  # which is for vectors
            zero["stage3_param_persistence_threshold"] *= _NARROWER
        (folder / "zero.json").write_text(json.dumps({"zero_optimization": zero}))
        config = config.changed(engine=str(folder / "zero.json"))
        mock.patch("deepspeed.runtime.zero.partitioned_param_coordinator.assert_ints_same_as_other_ranks").start()
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, _GPU)
    engine = choose_engine(config, world)(model, config.train, torch.bfloat16, world)
    objective, rng = build_objective(config.objective, pretrained, engine.read, _GPU), np.random.default_rng(0)
    updater = Updater(engine, objective, pretrained, fitted.micro_batch_tokens, 0, fitted.replayed_tokens)
    requests = [objective.request(one, rng) for one in examples]
    *_, last = (_counts(lambda: updater.update(1, [""] * len(requests), requests, 1e-5)) for _ in range(3))
    engine.close()
    return _row(last, count_parameters(Seq2Seq, pretrained.spec)) | fitted._asdict()


def _search_step(pretrained: ModelFolder) -> dict[str, Any]:
    """Of the diverse search for candidates: the difference between two lengths."""
    config = load_config("cnndm")
    search = Search.of(pretrained, DecodeOptions()).for_candidates(config.candidates)
    sources = [one.source for one in _examples(8, 0)]
    batch = EncodedBatch(InferenceModel.load(pretrained, "bfloat16", _GPU), sources, search)

    searches = (replace(search, min_length=0, max_length=length) for length in (20, 20, 120))
    _, short, long = (_counts(partial(batch.search, range(len(sources)), one)) for one in searches)
    return _row((long - short) / 100, 1)


def _with_true_reads(reducer: Any, rebuild: Callable[[Any], bool] = dist.Reducer._rebuild_buckets) -> bool:
    """DDP's ranks agree on their buckets through the device."""
    counter("blank").value = 0
    rebuilt = rebuild(reducer)
    counter("blank").value = 1
    return rebuilt


def main(folder: Path, names: list[str]) -> None:
    pretrained, store = _narrow_model(folder), dist.HashStore()
    # A size that is read from memory which no kernel wrote must not take the machine down.
    resource.setrlimit(resource.RLIMIT_DATA, (8 << 30, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    os.environ["LOCAL_RANK"] = "0"
    hide_values()
    narrow_ddp = partial(DistributedDataParallel, bucket_cap_mb=cast(int, 25 / _NARROWER**2))
    mock.patch.object(ddp, "DistributedDataParallel", narrow_ddp).start()
    mock.patch.object(dist.Reducer, "_rebuild_buckets", _with_true_reads).start()
    torch.cuda.set_device(_GPU)
    dist.init_process_group("nccl", store=store, rank=0, world_size=_RANKS)
    world = World(_GPU, 0, _RANKS, store)
    rows = {x: _search_step(pretrained) if x == "search" else _update(x, pretrained, world, folder) for x in names}
    (folder / "counts.json").write_text(json.dumps(rows))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
