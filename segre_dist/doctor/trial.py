"""A BART with random weights, trained through the command line and decoded. It needs no network."""

import json
import os
import string
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import BartConfig, BartForConditionalGeneration, BartTokenizer, GenerationConfig

from segre_dist.readers.jsonl import write_rows
from segre_dist.store.run_folder import RunFolder
from segre_dist.summarizer import Summarizer

_PATIENCE = 300  # seconds for one run


def tiny_config() -> BartConfig:
    """With heads as wide as BART's, so that it takes the same kernels."""
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 96}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    return BartConfig(vocab_size=320, d_model=128, max_position_embeddings=64, init_std=0.1, **halves)


def save_random_model(folder: Path, config: BartConfig, length: int, device: torch.device) -> Path:
    """Its tokens are bytes, and every summary has `length` of them, the decoder's start token included."""
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    tokens += [f"w{index}" for index in range(len(tokens), config.vocab_size)]
    BartTokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=[]).save_pretrained(folder)
    torch.manual_seed(0)
    with device:
        model = BartForConditionalGeneration(config)
    special = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    forced = {"forced_bos_token_id": 0, "forced_eos_token_id": 2, "min_length": length, "max_length": length}
    model.generation_config = GenerationConfig(num_beams=4, no_repeat_ngram_size=3, **special, **forced)
    model.save_pretrained(folder)
    return folder


def random_text(rng: np.random.Generator, tokens: int) -> str:
    return "".join(rng.choice(list(string.ascii_letters), tokens - 2))


def train(
    folder: Path, model: Path, lengths: Sequence[tuple[int, int]], settings: Sequence[str], ranks: int | None = None
) -> list[dict[str, Any]]:
    """Runs `segre train` on random documents and references of these lengths, and returns its log's rows.

    With `ranks`, it runs under `torchrun`.
    """
    folder.mkdir()
    rng, data, recipe = np.random.default_rng(0), folder / "train.jsonl", folder / "recipe.yaml"
    with data.open("w") as rows:
        write_rows(rows, ({"document": random_text(rng, a), "summary": random_text(rng, b)} for a, b in lengths))
    paths = {"output_dir": str(folder / "run"), "model": {"name": str(model)}, "data": {"train": str(data)}}
    recipe.write_text(json.dumps(paths))
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks else []
    command = [sys.executable, *launcher, "-m", "segre_dist", "train", str(recipe), *settings]
    # The trial is a job of its own, also where this process is one rank of another.
    inherited = {key: value for key, value in os.environ.items() if key not in ("RANK", "SLURM_STEP_NUM_TASKS")}
    log = folder / "log.txt"
    with log.open("w") as output:
        environment = inherited | {"SEGRE_CACHE": str(folder / "cache")}
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        try:
            process.wait(_PATIENCE)
        finally:
            process.terminate()  # on which a launcher ends its ranks
    if process.returncode:
        raise RuntimeError(f"Training failed:\n{log.read_text()[-4000:]}")
    return [json.loads(line) for line in RunFolder(folder / "run").metrics.read_text().splitlines()]


@torch.no_grad()
def search_error(model: Path, device: torch.device) -> float:
    """How far the log-probabilities that search reports are from those of `transformers` on the CPU in fp32."""
    rng, stock = np.random.default_rng(0), BartForConditionalGeneration.from_pretrained(model)
    documents, errors = [random_text(rng, tokens) for tokens in (9, 40)], []
    summaries = Summarizer.from_pretrained(model, device=device).summarize(documents, beams=3)
    for document, summary in zip(documents, summaries, strict=True):
        [draft] = summary.versions
        source_1M = torch.tensor([BartTokenizer.from_pretrained(model)(document).input_ids])
        tokens_1N = torch.tensor([draft.tokens])
        logp_1NV = stock(source_1M, labels=tokens_1N).logits.log_softmax(2)
        errors.append(logp_1NV.gather(2, tokens_1N[..., None]).flatten() - torch.tensor(draft.logprobs))
    return torch.cat(errors).abs().max().item()
