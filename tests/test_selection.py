"""Minimum Bayes risk, and revising the drafts of another system."""

import json

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from conftest import command
from segre_dist import Summarizer, UserError
from segre_dist.data.tokenizer import SpecialTokens
from segre_dist.decode.mbr import most_agreed
from segre_dist.model.folder import ModelFolder
from tiny import random_rows, read_jsonl, stock_bart, write_jsonl

SPECIAL = SpecialTokens(2, 0, 2, 1, 0, 2)
DOCUMENTS = [row["document"] for row in random_rows(8)]


@pytest.mark.parametrize(
    ("texts", "wanted"),
    [
        ([[5, 6], [5, 6, 7, 8], [7, 8]], 1),  # 2/3 + 1/2 with each of the others, which share nothing
        ([[5, 6, 7], [7, 6, 5], [7, 6, 5, 9]], 1),  # the first two differ only in their bigrams
        ([[9], [5], [5]], 1),
        ([[], [5]], 0),
    ],
)
def test_agreement_worked_by_hand(texts, wanted):
    assert most_agreed([np.array([0, *text, 2]) for text in texts], SPECIAL) == wanted


def test_mbr_chooses_among_the_beams_of_generate(bart):
    """`generate` sums scores in float32 and breaks ties at will, so it is an oracle only where no two beams tie. To
    show that none do, its beams must also survive a change of the logits far above any processor's rounding."""
    summarizer, tokenizer = Summarizer.from_pretrained(bart, "float32"), ModelFolder.open(bart).tokenizer.stock
    documents, places, stocks = (
        [row["document"] for row in random_rows(8, seed=1)],
        [],
        [stock_bart() for _ in range(3)],
    )
    for stock, size in zip(stocks, (0, 2e-5, -2e-5), strict=True):
        stock.final_logits_bias += size * torch.randn(stock.final_logits_bias.shape, generator=torch.manual_seed(0))
    for document, summary in zip(documents, summarizer.summarize(documents, beams=6, mbr="beams"), strict=True):
        source = tokenizer(document, return_tensors="pt")
        beams, *nudged = (stock.generate(**source, num_beams=6, num_return_sequences=6).tolist() for stock in stocks)
        assert nudged == [beams, beams]
        texts = [np.array(beam[1 : beam.index(2, 1) + 1]) for beam in beams]
        places.append(most_agreed(texts, SPECIAL))
        assert summary.versions[0].tokens == texts[places[-1]].tolist()
    assert any(places)
    assert summarizer.summarize(DOCUMENTS, beams=6, mbr="diverse") != summarizer.summarize(
        DOCUMENTS, beams=6, mbr="beams"
    )
    with pytest.raises(UserError, match="at least 3 beams"):
        summarizer.summarize(DOCUMENTS, mbr="beams")


def test_a_model_remembers_to_choose_among_its_versions(go, data):
    folder = go("decode.mbr=versions", "decode.reviser=generate", f"data.test={data}", "train.steps=1", goal="test")
    rows = read_jsonl(folder / "predictions.jsonl")
    for row in rows:
        latest_first = row["versions"][::-1]
        assert (
            row["prediction"]
            == latest_first[most_agreed([np.array(x["tokens"]) for x in latest_first], SPECIAL)]["text"]
        )
    assert any(row["prediction"] != row["versions"][-1]["text"] for row in rows)
    summaries = Summarizer.from_pretrained(folder / "model", "float32").summarize(row["document"] for row in rows)
    assert [one.text for one in summaries] == [row["prediction"] for row in rows]


def test_a_given_draft_is_scored_and_revised_like_the_models_own(bart):
    summarizer, tokenizer = Summarizer.from_pretrained(bart, "float32"), ModelFolder.open(bart).tokenizer.stock
    own = summarizer.summarize(DOCUMENTS[:3], revisions=1, reviser="generate")
    given, blank, absent = summarizer.summarize(
        DOCUMENTS[:3], revisions=1, reviser="generate", drafts=["ab\ncd", " ", None]
    )
    assert [[x.tokens for x in one.versions] for one in (blank, absent)] == [
        [x.tokens for x in one.versions] for one in own[1:]
    ]
    (draft, revision), labels = given.versions, tokenizer("ab cd", return_tensors="pt").input_ids
    stock, source = stock_bart(), tokenizer(DOCUMENTS[0], return_tensors="pt").input_ids
    wanted = stock(source, labels=labels).logits[0].log_softmax(1).gather(1, labels.T)[:, 0]
    assert draft.text == "ab\ncd"
    assert_close(torch.tensor(draft.logprobs), wanted, atol=1e-4, rtol=0)
    # Without a second encoder, a revision attends to the source and the draft as the first one reads them.
    memory = stock.model.encoder(source)
    memory.last_hidden_state = torch.cat([memory.last_hidden_state, stock.model.encoder(labels).last_hidden_state], 1)
    assert revision.tokens == stock.generate(encoder_outputs=memory)[0, 1:].tolist()
    with pytest.raises(UserError, match="for each of the 8 documents"):
        summarizer.summarize(DOCUMENTS, drafts=["one"])


def test_the_command_reads_a_draft_field(bart, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", [dict(document="a b", Draft="x" * 500), dict(document="c d")])
    rows = map(json.loads, command("segre", "summarize", bart, path, "--revisions=1").stdout.splitlines())
    assert [(row["versions"][0]["text"] == "x" * 500, row["truncated"]) for row in rows] == [
        (True, True),
        (False, False),
    ]
