"""Our searches, each timed after loading and a warm-up."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.floors import Rates, search_floor
from benchmarks.peer_search import Decoded, timed
from segre_dist import Summarizer
from segre_dist.config import CandidatesConfig, DecodeOptions
from segre_dist.data.tokenizer import Tokens
from segre_dist.decode.encoded import EncodedBatch
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device, resolve_dtype
from segre_kernels.packed_weights import fits_float16


def save_as_if_trained(model: str, folder: Path) -> None:
    """With a second encoder, and with every weight moved by a millionth, so that it needs all of fp32."""
    pretrained = ModelFolder.open(model).with_spec(revises=True)
    weights = {name: weight * (1 + 1e-6) for name, weight in pretrained.load_weights().items()}
    folder.mkdir()
    pretrained.save(folder, weights, Search.of(pretrained, DecodeOptions()).generation_config())


def _sources(pretrained: ModelFolder, documents: Sequence[str]) -> list[Tokens]:
    return [text.tokens for text in pretrained.tokenizer.encode(documents, pretrained.tokenizer.max_source_length)]


def ours(
    model: str, documents: Sequence[str], dtype: str, beams: int, rates: Rates, diverse: bool = False
) -> tuple[Decoded, float]:
    """From text to text, and the floor of its time."""
    pretrained, rows = ModelFolder.open(model).with_spec(revises=False), []
    inference = InferenceModel.load(pretrained, dtype, default_device())
    inference.model.decoder.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))

    def plain(texts: Sequence[str], min_length: int | None = None, max_length: int | None = None) -> list[str]:
        rows.clear()
        found = Summarizer(inference).summarize(
            texts, beams=beams, revisions=0, min_length=min_length, max_length=max_length
        )
        return [summary.text for summary in found]

    def candidates(texts: Sequence[str], **lengths: int) -> list[str]:
        rows.clear()
        search = Search.of(pretrained, DecodeOptions.model_validate(lengths)).for_candidates(
            CandidatesConfig(count=beams)
        )
        pools = draft_candidates(inference, _sources(pretrained, texts), search)
        spelt = [[pretrained.tokenizer.decode(one.text.tokens) for one in pool] for pool in pools]
        return [pool[0] for pool in spelt]

    decoded, table = timed(candidates if diverse else plain, documents), inference.model.shared
    weight_size = resolve_dtype(dtype, inference.device).itemsize
    sizes = (2 if weight_size == 4 and table.is_cpu and fits_float16(table) else weight_size, table.element_size())
    lengths = list(map(len, _sources(pretrained, documents)))
    return decoded, search_floor(pretrained.spec.backbone, lengths, rows, beams, sizes, rates)


def edits(model: str, documents: Sequence[str], dtype: str) -> tuple[float, float]:
    """The seconds from text to text with 3 edits, and without."""
    summarizer = Summarizer.from_pretrained(model, dtype)

    def seconds(revisions: int) -> float:
        def summarize(texts: Sequence[str], **lengths: int) -> list[str]:
            return [
                one.text
                for one in summarizer.summarize(texts, drafts=None, revisions=revisions, reviser="edit", **lengths)
            ]

        return timed(summarize, documents).seconds

    return seconds(3), seconds(0)


class Revised(NamedTuple):
    documents: int
    draft_seconds: float  # without the first encoder
    revision_seconds: float


def revisions(model: str, documents: Sequence[str], dtype: str) -> tuple[Revised, Revised]:
    """Of those documents whose revision changes the text: one at a time, and as one batch."""
    pretrained = ModelFolder.open(model)
    inference, search = InferenceModel.load(pretrained, dtype, default_device()), Search.of(pretrained, DecodeOptions())
    marks: list[float] = []

    def mark(*_: object) -> None:
        if inference.device.type == "cuda":
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    inference.model.encoder.register_forward_hook(mark)

    def run(sources: Sequence[Tokens], search: Search) -> tuple[bool, float, float]:
        batch, everyone = EncodedBatch(inference, sources, search), range(len(sources))
        drafts = [found[0].text.tokens for found in batch.search(everyone)]
        mark()
        batch.read(everyone, drafts)
        revised = batch.search(everyone)[0][0].text.tokens
        mark()
        return not np.array_equal(revised, drafts[0]), marks[-2] - marks[-3], marks[-1] - marks[-2]

    sources = _sources(pretrained, documents)
    run([sources[0][:32]], replace(search, min_length=0, max_length=8))
    changed = [(source, found[1:]) for source in sources if (found := run([source], search))[0]]
    if not changed:
        raise ValueError("No revision changed its draft. Take more documents.")
    alone = Revised(len(changed), *np.sum([times for _, times in changed], 0))
    return alone, Revised(len(changed), *run([source for source, _ in changed], search)[1:])
