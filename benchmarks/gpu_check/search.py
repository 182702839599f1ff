"""Beam search from tokens to tokens at a forced length, beside `generate` at its best batch size."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BartForConditionalGeneration

from benchmarks.gpu_check.plan import Row, Size, seconds, sweep
from segre_dist.config import CandidatesConfig, DecodeOptions
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device, resolve_dtype
from segre_kernels.backend import references

_WARM_UP_LENGTH = 5


def measure(model: Path, size: Size) -> Iterator[Row]:
    device, rng, pretrained = default_device(), np.random.default_rng(0), ModelFolder.open(model)
    sources = [size.tokens(rng, size.source_length(rng)) for _ in range(size.searched)]
    inference = InferenceModel.load(pretrained, "auto", device)
    plain = Search.of(pretrained, DecodeOptions(beams=size.load.texts))
    short = replace(plain, min_length=_WARM_UP_LENGTH, max_length=_WARM_UP_LENGTH)

    def ours(search: Search, repeats: int, documents: int = len(sources)) -> float:
        some = sources[:documents]
        spent = seconds(lambda repeat: list(draft_candidates(inference, some, search if repeat else short)), repeats)
        return 1e3 * spent / documents

    fused = ours(plain, size.repeats)
    diverse = plain.for_candidates(CandidatesConfig(count=size.load.texts))
    others = {"diverse search": diverse, "sampling": plain.for_samples(plain.beams)}
    for name, search in {"search": plain, **others}.items():
        with references():
            baseline = ours(search, 1, max(1, len(sources) // 8))
        yield Row(f"{name}, beside the reference path", ours(search, size.repeats), "ms/doc", baseline)

    dtype = resolve_dtype("auto", device)
    torch.cuda.empty_cache()
    bart = BartForConditionalGeneration.from_pretrained(model, dtype=dtype, attn_implementation="sdpa").to(device)

    def stock(documents: int) -> float:
        """On the middle batch of the documents sorted by length, which has little padding."""
        batch = sorted(sources, key=len)[(len(sources) - documents) // 2 :][:documents]
        pad = pretrained.special.pad
        ids_BM = pad_sequence([torch.tensor(source).long() for source in batch], True, pad).to(device)

        def generate(repeat: int) -> None:
            with torch.inference_mode():
                bart.generate(ids_BM, attention_mask=ids_BM != pad, **(plain if repeat else short).generation_config())

        return 1e3 * seconds(generate, 1) / documents

    peers = sweep(stock, size.peer_batches)
    best = min(peers.values())
    yield Row(f"search, {plain.beams} beams", fused, "ms/doc", best, details={"transformers by batch size": peers})
    yield Row("search's speed-up", best / fused, "x", at_least=10)
