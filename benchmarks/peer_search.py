"""Other tools' searches, from text to text. It imports nothing of ours, so another environment can run it:

python -P benchmarks/peer_search.py < task.json
"""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

WARM_UP_LENGTH = 8
Generate = Callable[..., list[str]]  # from documents, and `max_length` for the warm-up


class Decoded(NamedTuple):
    seconds: float
    texts: list[str]
    warm_up_seconds: float = 0.0


def timed(generate: Generate, documents: Sequence[str]) -> Decoded:
    loaded = time.perf_counter()
    generate([documents[0][:200]], min_length=0, max_length=WARM_UP_LENGTH)
    started = time.perf_counter()
    texts = generate(documents)
    return Decoded(time.perf_counter() - started, texts, started - loaded)


def stock(model: str, documents: Sequence[str], dtype: str, beams: int, batch_size: int, groups: int = 1) -> Decoded:
    """`transformers` with SDPA, and with documents of similar length batched together. Groups need its version 4."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    device, tokenizer = "cuda" if torch.cuda.is_available() else "cpu", AutoTokenizer.from_pretrained(model)
    peer = AutoModelForSeq2SeqLM.from_pretrained(model, attn_implementation="sdpa").to(device, getattr(torch, dtype))
    limit, task = getattr(peer.config, "max_position_embeddings", None) or peer.config.n_positions, {}
    if peer.config.model_type == "t5":
        task = dict(peer.config.task_specific_params["summarization"])
    prefix = task.pop("prefix", "")
    diverse = {"num_beam_groups": groups, "diversity_penalty": 1.0, "num_return_sequences": beams} if groups > 1 else {}

    def generate(texts: Sequence[str], **lengths: int) -> list[str]:
        ordered, found = sorted(texts, key=len), dict.fromkeys(texts, "")
        for start in range(0, len(ordered), batch_size):
            batch = ordered[start : start + batch_size]
            whole, options = [prefix + text for text in batch], task | diverse | lengths | {"num_beams": beams}
            inputs = tokenizer(whole, padding=True, truncation=True, max_length=limit, return_tensors="pt").to(device)
            ids = peer.generate(**inputs, **options)[:: beams if diverse else 1]
            found.update(zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
        return [found[text] for text in texts]

    with torch.inference_mode():
        return timed(generate, documents)


def convert(model: str, folder: str, dtype: str) -> Decoded:
    """Beside the weights go the tokenizer and the search's settings, so that `ctranslate` needs no `transformers`."""
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    TransformersConverter(model).convert(folder, quantization=dtype, force=True)
    tokenizer = AutoTokenizer.from_pretrained(model).backend_tokenizer
    tokenizer.enable_truncation(AutoConfig.from_pretrained(model).max_position_embeddings)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    Path(folder, "search.json").write_text(GenerationConfig.from_pretrained(model).to_json_string(use_diff=False))
    return Decoded(0.0, [])


def ctranslate(
    model: str, documents: Sequence[str], beams: int, batch_size: int, workers: int, threads: int
) -> Decoded:
    """On a folder from `convert`. It sorts documents by length, and each worker takes a batch at a time."""
    sys.modules["torch"] = sys.modules["transformers"] = None  # type: ignore[assignment]  # only its converters use them
    from ctranslate2 import Translator
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(str(Path(model, "tokenizer.json")))
    search = json.loads(Path(model, "search.json").read_text())
    translator = Translator(model, inter_threads=workers, intra_threads=threads // workers)

    def generate(texts: Sequence[str], **lengths: int) -> list[str]:
        wanted = search | lengths
        results = translator.translate_batch(
            [encoding.tokens for encoding in tokenizer.encode_batch(list(texts))],
            [[tokenizer.id_to_token(wanted["forced_bos_token_id"])]] * len(texts),
            max_batch_size=batch_size,
            beam_size=beams,
            length_penalty=wanted["length_penalty"],
            no_repeat_ngram_size=wanted["no_repeat_ngram_size"],
            min_decoding_length=max(wanted["min_length"] - 1, 0),  # it counts neither the start nor the end token
            max_decoding_length=wanted["max_length"] - 2,
        )
        return [tokenizer.decode(list(map(tokenizer.token_to_id, one.hypotheses[0]))) for one in results]

    return timed(generate, documents)


if __name__ == "__main__":
    task: dict[str, Any] = json.load(sys.stdin)
    print(json.dumps(globals()[task.pop("tool")](**task)))
