"""A tiny BART that has learnt to write sentences, since a random one writes none."""

import numpy as np
import torch
from transformers import BartForConditionalGeneration, BartTokenizer

from tiny import save_bart

_SENTENCES = {"a": "Ab cd.", "e": "Ef gh.", "i": "Ij kl.", "m": "Mn op.", "q": "Qr st."}
DOCUMENTS = ["a e i m", "e i m q", "a i q", "a e m q", "i m", "a e i m q"]


def save_talker(folder):
    """A document's letters name sentences, and a summary has each of those by chance."""
    settings = {"max_length": 40, "no_repeat_ngram_size": 0, "length_penalty": 0.0}
    save_bart(folder, spread=0.08, eos_bias=0, encoder_layers=1, decoder_layers=1, generation=settings)
    model, tokenizer = BartForConditionalGeneration.from_pretrained(folder), BartTokenizer.from_pretrained(folder)
    rng, optimizer = np.random.default_rng(0), torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(200):
        documents = DOCUMENTS * 3
        chosen = [[x for x in text.split() if rng.random() < 0.6] or text[:1] for text in documents]
        summaries = [" ".join(_SENTENCES[x] for x in letters) for letters in chosen]
        batch = tokenizer(documents, text_target=summaries, padding=True, return_tensors="pt")
        batch["labels"][batch["labels"] == 1] = -100
        optimizer.param_groups[0]["lr"] = 1e-2 * min((step + 1) / 10, 1, (200 - step) / 100)
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder
