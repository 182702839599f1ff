"""Beam search from text to text, without loading the model."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from transformers import AutoTokenizer, BartForConditionalGeneration

from segre_dist import Summarizer
from segre_dist.model.precision import default_device

_WARM_UP_LENGTH = 8


class Decoded(NamedTuple):
    seconds: float
    texts: list[str]


def ours(model: str, documents: Sequence[str], dtype: str, beams: int) -> Decoded:
    summarizer = Summarizer.from_pretrained(model, dtype)
    summarizer.summarize(documents[:1], beams=beams, revisions=0, min_length=0, max_length=_WARM_UP_LENGTH)
    started = time.perf_counter()
    texts = [summary.text for summary in summarizer.summarize(documents, beams=beams, revisions=0)]
    return Decoded(time.perf_counter() - started, texts)


@torch.inference_mode()
def stock(model: str, documents: Sequence[str], dtype: str, beams: int, batch_size: int) -> Decoded:
    """With SDPA, and with documents of similar length batched together to save padding."""
    device, tokenizer = default_device(), AutoTokenizer.from_pretrained(model)
    bart = BartForConditionalGeneration.from_pretrained(model, dtype=dtype, attn_implementation="sdpa").to(device)
    limit = bart.config.max_position_embeddings

    def generate(batch: Sequence[str], **options: int) -> list[str]:
        inputs = tokenizer(list(batch), padding=True, truncation=True, max_length=limit, return_tensors="pt").to(device)
        return tokenizer.batch_decode(bart.generate(**inputs, num_beams=beams, **options), skip_special_tokens=True)

    generate(documents[:1], min_length=0, max_length=_WARM_UP_LENGTH)
    texts: dict[str, str] = {}
    started, ordered = time.perf_counter(), sorted(documents, key=len)
    for start in range(0, len(ordered), batch_size):
        batch = ordered[start : start + batch_size]
        texts.update(zip(batch, generate(batch), strict=True))
    return Decoded(time.perf_counter() - started, [texts[document] for document in documents])
