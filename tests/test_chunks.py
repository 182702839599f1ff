"""Long documents as windows."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.modeling_outputs import BaseModelOutput

from conftest import command
from runs import column
from segre_dist import Summarizer, UserError
from segre_dist.model.windows import spans
from tiny import random_rows, write_jsonl

LONG = [" ".join(row["document"] for row in random_rows(count, count)) for count in (9, 1, 14)]


def test_the_windows_of_sled():
    assert spans(600, 256) == [(0, 0, 192), (128, 192, 320), (256, 320, 448), (344, 448, 600)]


@given(st.integers(1, 3000), st.integers(4, 300))
def test_each_token_has_one_state_and_its_margin(length, window):
    found = spans(length, window)
    assert [token for _, first, end in found for token in range(first, end)] == list(range(length))
    for start, first, end in found:
        assert (first == 0 or first - start >= window // 4) and (end == length or start + window - end >= window // 4)
        assert 0 <= start <= max(length - window, 0) and end <= start + window


def test_the_decoder_reads_windows_that_transformers_encoded_apart(bart):
    tokenizer, stock = AutoTokenizer.from_pretrained(bart), AutoModelForSeq2SeqLM.from_pretrained(bart)
    found = Summarizer.from_pretrained(bart, "float32", truncation="chunks").summarize(LONG)
    for document, summary in zip(LONG, found, strict=True):
        ids = tokenizer(document, return_tensors="pt").input_ids
        states = [
            stock.model.encoder(ids[:, start : start + 128]).last_hidden_state[:, first - start : end - start]
            for start, first, end in spans(ids.shape[1], 128)
        ]
        wanted = stock.generate(encoder_outputs=BaseModelOutput(torch.cat(states, 1)))
        assert summary.versions[0].tokens == wanted[0, 1:].tolist() and not summary.truncated
    assert len(tokenizer(LONG[2]).input_ids) > 3 * 128


def test_a_model_remembers_chunks_and_training_reads_the_end(go, tmp_path):
    def train(name, end):
        rows = [{"document": f"{document} {end}", "summary": "a b"} for document in LONG[::2]]
        data = write_jsonl(tmp_path / f"{name}.jsonl", rows)
        return go(f"data.train={data}", "data.truncation=chunks", "train.steps=1", name=name)

    first, second = train("first", "a a a"), train("second", "h g f")
    assert column(first, "loss_nll_draft") != column(second, "loss_nll_draft")
    for truncation in (None, "head"):
        summarizer = Summarizer.from_pretrained(first / "model", "float32", truncation=truncation)
        assert summarizer.summarize(LONG[:1], revisions=1)[0].truncated == bool(truncation)


def test_the_messages_offer_chunks(bart, go, tmp_path):
    (path := tmp_path / "long.txt").write_text(LONG[0])
    assert "--truncation chunks" in command("segre", "summarize", bart, path).stderr
    said = command("segre", "summarize", bart, path, "--truncation", "chunks").stderr
    assert "0 cut" in said and "was not trained on chunks" in said
    data = write_jsonl(tmp_path / "long.jsonl", [{"document": LONG[0], "summary": "a"}])
    with pytest.raises(UserError, match=r"data\.truncation=chunks"):
        go(f"data.train={data}")
