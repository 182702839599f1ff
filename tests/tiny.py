"""Tiny random BARTs and data. This file also runs under transformers 4.x, for oracles/group_beam_search.py."""

import json
import string

import numpy as np
import torch
from tokenizers.pre_tokenizers import ByteLevel
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    BartForSequenceClassification,
    BartTokenizer,
    GenerationConfig,
)

# One token for each byte. As in bart-large-cnn, <mask> is in the tokenizer but outside the embedding table.
TOKENS = ["<s>", "<pad>", "</s>", "<unk>", *sorted(ByteLevel.alphabet()), "<mask>"]
VOCABULARY = len(TOKENS) - 1
POSITIONS = 128


def stock_bart(seed=0, spread=0.25, eos_bias=4.0, generation=None, **changes):
    """Every weight is drawn by numpy, so it is the same under any version of torch or transformers."""
    shape = dict(d_model=32, encoder_layers=2, decoder_layers=2, encoder_ffn_dim=48, decoder_ffn_dim=56)
    shape |= dict(encoder_attention_heads=4, decoder_attention_heads=2, attention_dropout=0.1, activation_dropout=0.1)
    config = BartConfig(vocab_size=VOCABULARY, max_position_embeddings=POSITIONS, **shape | changes)
    model = BartForConditionalGeneration(config).eval()
    rng = np.random.default_rng(seed)
    with torch.no_grad():
        for name, parameter in sorted(model.named_parameters()):
            centre = "norm" in name and name.endswith("weight")
            small = 0.2 if parameter.dim() == 1 else 1.0
            parameter.copy_(torch.from_numpy(rng.normal(centre, spread * small, parameter.shape)))
        model.final_logits_bias[0, 2] = eos_bias
    defaults = dict(decoder_start_token_id=2, bos_token_id=0, eos_token_id=2, pad_token_id=1, max_length=16)
    defaults |= dict(forced_bos_token_id=0, forced_eos_token_id=2, num_beams=2, no_repeat_ngram_size=3)
    model.generation_config = GenerationConfig(**defaults | (generation or {}))
    return model


def save_bart(folder, **settings):
    stock_bart(**settings).save_pretrained(folder)
    BartTokenizer(vocab={token: index for index, token in enumerate(TOKENS)}, merges=[]).save_pretrained(folder)
    return folder


def save_classifier(folder, labels=("contradiction", "neutral", "entailment")):
    torch.manual_seed(0)
    config = stock_bart(init_std=0.3, id2label=dict(enumerate(labels))).config
    BartForSequenceClassification(config).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    BartTokenizer(vocab=vocabulary, merges=[], model_max_length=POSITIONS).save_pretrained(folder)
    return folder


def random_tokens(rng, shortest=1, longest=30):
    return np.array([0, *rng.integers(4, VOCABULARY, rng.integers(shortest, longest + 1)), 2], np.int32)


def random_sources(count, seed=0):
    rng = np.random.default_rng(seed)
    return [random_tokens(rng) for _ in range(count)]


def random_rows(count, seed=0):
    """Documents of random one- and two-letter words, each summarised by its first few."""
    rng, letters = np.random.default_rng(seed), list(string.ascii_lowercase[:8])
    rows = []
    for index in range(count):
        words = ["".join(rng.choice(letters, rng.integers(1, 3))) for _ in range(rng.integers(5, 25))]
        rows.append(dict(id=f"{seed}-{index}", document=" ".join(words), summary=" ".join(words[: rng.integers(2, 5)])))
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
