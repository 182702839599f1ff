"""Tiny random encoders for BERTScore. This file also runs under transformers 4.x, for oracles/bert_scores.py."""

import json
import string

import numpy as np
import torch
from transformers import BertConfig, BertForMaskedLM, RobertaConfig, RobertaForMaskedLM

from tiny import TOKENS

LIMIT = 64
PAIRS = [
    ("This is a cat", "A cat sat on a mat"),
    ("  The ferry is out of service.\nRepairs take weeks. ", "Skerra's only ferry won't sail for three weeks."),
    ("A cat sat on a mat", "A cat sat on a mat"),
    ("Café prices rose 5% </s> to £3.", "Coffee costs more <mask> now."),
    ("The bells rang again on Sunday. " * 90, "The church bells of Winterby have rung again."),
    ("", "A cat sat on a mat"),
    ("x", " "),
]


def save_encoder(folder, kind):
    """Every weight is drawn by numpy, and the tokenizer's files are those that any version reads."""
    folder.mkdir(exist_ok=True)
    shape = dict(hidden_size=32, num_hidden_layers=3, num_attention_heads=4, intermediate_size=48)
    settings = {"model_max_length": LIMIT}
    if kind == "roberta":
        model = RobertaForMaskedLM(RobertaConfig(vocab_size=len(TOKENS), max_position_embeddings=LIMIT + 2, **shape))
        (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(TOKENS)}))
        (folder / "merges.txt").write_text("#version: 0.2\n")
        # As in the real one, the mask takes the space before it.
        settings["added_tokens_decoder"] = {len(TOKENS) - 1: dict(content="<mask>", lstrip=True, special=True)}
    else:
        signs = string.ascii_lowercase + string.digits + string.punctuation
        tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *signs, *(f"##{sign}" for sign in signs)]
        model = BertForMaskedLM(BertConfig(vocab_size=len(tokens), max_position_embeddings=LIMIT, **shape))
        (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    rng = np.random.default_rng(0)
    with torch.no_grad():
        for name, parameter in sorted(model.base_model.named_parameters()):
            parameter.copy_(torch.from_numpy(rng.normal(name.endswith("LayerNorm.weight"), 0.15, parameter.shape)))
    model.save_pretrained(folder)
    return folder
