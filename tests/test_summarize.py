import json
import os
import pty
import shutil
import subprocess

import pytest
import torch

from conftest import command
from segre_dist import Summarizer, UserError
from segre_dist.config import DecodeOptions
from segre_dist.model.pretrained import Pretrained
from segre_dist.pipeline.summarize import summarize_file
from tiny import read_jsonl, stock_bart, write_jsonl

ROWS = [
    {"id": 7, "document": "short <mask> text", "summary": "one"},
    {"document": "long " * 500, "reference": ["a", "b"]},
    {"id": "last", "document": "no reference"},
]


def test_the_command_writes_rows_in_order_that_equal_transformers(bart, tmp_path):
    options = ["--beams", 3, "--min-length", 6, "--max-length", 100, "--length-penalty", 2, "--no-repeat-ngram", 2]
    source, output = write_jsonl(tmp_path / "in.jsonl", ROWS), tmp_path / "new" / "out.jsonl"
    done = command("segre", "summarize", bart, source, "--output", output, "--dtype", "float32", *options)
    rows, tokenizer = read_jsonl(output), Pretrained.open(bart).stock_tokenizer
    wanted = [(7, False, "one"), ("1", True, ["a", "b"]), ("last", False, None)]
    assert [(row["id"], row["truncated"], row.get("reference")) for row in rows] == wanted
    assert set(rows[2]) == {"id", "document", "prediction", "versions", "truncated"}
    assert "3 documents: 1 cut" in done.stderr and not done.stdout
    for row in rows:
        ids = tokenizer(row["document"], truncation=True, max_length=128, split_special_tokens=True).input_ids
        [tokens] = stock_bart().generate(
            torch.tensor([ids]), num_beams=3, min_length=6, max_length=100, length_penalty=2.0, no_repeat_ngram_size=2
        )
        [version] = row["versions"]
        assert row["prediction"] == version["text"] == tokenizer.decode(tokens, skip_special_tokens=True)
        assert version["tokens"] == tokens[1:].tolist() and len(version["logprobs"]) == len(version["tokens"])


def test_a_pipe_gets_rows_and_a_terminal_gets_text(bart, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", ROWS[:1])
    options = ["--revisions", "1", "--min-length", "9"]
    piped = command("segre", "summarize", bart, "/dev/stdin", *options, input=source.read_text())
    row = json.loads(piped.stdout)
    assert len(row["versions"]) == 2 and "not trained to revise" in piped.stderr
    terminal, device = pty.openpty()
    subprocess.run(["segre", "summarize", bart, source, *options], stdout=device, check=True)
    shown = os.read(terminal, 4096).decode()
    assert "prediction" not in shown
    assert [letter for letter in shown if letter > " "] == [letter for letter in row["prediction"] if letter > " "]


def test_bad_input_is_found_before_weights_load_and_loses_nothing(bart, tmp_path):
    weightless = shutil.copytree(bart, tmp_path / "weightless", ignore=shutil.ignore_patterns("*.safetensors"))
    source, output = write_jsonl(tmp_path / "in.jsonl", [*ROWS, {"document": " "}]), tmp_path / "out.jsonl"
    output.write_text("earlier results")
    with pytest.raises(UserError, match=r"in\.jsonl:4: the document is blank"):
        summarize_file(str(weightless), source, output, DecodeOptions(), "auto")
    with pytest.raises(UserError, match="overwrite the input"):
        summarize_file(str(bart), source, tmp_path / "." / "in.jsonl", DecodeOptions(), "auto")
    assert output.read_text() == "earlier results"


def test_the_python_interface(bart):
    summarizer = Summarizer.from_pretrained(bart, dtype="bfloat16")
    [summary] = summarizer.summarize(["some text"], beams=4, revisions=2, min_length=100, max_length=100)
    assert summary.text == summary.versions[-1].text == summary.after(9).text
    assert {len(version.tokens) for version in summary.versions} == {99}
    assert summarizer.summarize([]) == []
    for documents, options in [("one text", {}), (["a", ""], {}), (["a"], {"beams": 0}), (["a"], {"batch_size": 0})]:
        with pytest.raises(UserError):
            summarizer.summarize(documents, **options)
    with pytest.raises(UserError, match=r"Did you mean float32\?"):
        Summarizer.from_pretrained(bart, dtype="flaot32")
