import json
import os
import pty
import shutil
import signal
import subprocess
from functools import partial

import pytest
import torch
from typer.testing import CliRunner

from conftest import CPU, command, wait_until
from segre_dist import Summarizer, UserError
from segre_dist.cli.commands import app
from segre_dist.cli.summarizing import summarize_inputs
from segre_dist.config import DecodeOptions
from segre_dist.data.tokenizer import Text
from segre_dist.decode.inference import InferenceModel
from segre_dist.doctor.trial import save_random_model, tiny_config
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.readers.inputs import Inputs
from segre_kernels.linear import has_onednn
from tiny import random_rows, random_sources, read_jsonl, stock_bart, write_jsonl

ROWS = [
    {"id": 7, "document": "short <mask> text", "summary": "one"},
    {"document": "long " * 500, "reference": ["a", "b"]},
    {"id": "last", "document": "no reference"},
]


def test_the_command_writes_rows_in_order_that_equal_transformers(bart, tmp_path):
    options = ["--beams", 3, "--min-length", 6, "--max-length", 100, "--length-penalty", 2, "--no-repeat-ngram", 2]
    source, output = write_jsonl(tmp_path / "in.jsonl", ROWS), tmp_path / "new" / "out.jsonl"
    done = command("segre", "summarize", bart, source, "--output", output, "--dtype", "float32", *options)
    rows, tokenizer = read_jsonl(output), ModelFolder.open(bart).tokenizer.stock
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
    options = ["--revisions", "1", "--reviser", "generate", "--min-length", "9"]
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
        summarize_inputs(str(weightless), Inputs([source]), output, DecodeOptions(), "auto")
    with pytest.raises(UserError, match="overwrite the input"):
        summarize_inputs(str(bart), Inputs([source]), tmp_path / "." / "in.jsonl", DecodeOptions(), "auto")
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


@pytest.mark.skipif(not has_onednn(CPU), reason="int8 needs an x86 CPU with AVX2")
def test_int8_is_near_float32_in_every_stack_and_ignores_the_batch(tmp_path):
    """On weights of the usual size, since those of `bart` are large enough to amplify any rounding."""
    pretrained = ModelFolder.open(save_random_model(tmp_path, tiny_config(), 6, CPU)).with_spec(revises=True)
    source, draft, text = (tokens[:9] for tokens in random_sources(3))
    batch = ScoreBatch.of([Request(source, [Text(text)], draft, [Text(text)])], pretrained.special, "draft", CPU)
    models = [InferenceModel.load(pretrained, dtype, CPU) for dtype in ("float32", "int8")]
    exact, rounded = (frozen.output_layer(frozen.model.decode(batch)[0]) for frozen in models)
    assert 0 < (rounded - exact).norm() < 0.1 * exact.norm()
    summarize = partial(Summarizer(models[1]).summarize, [row["document"] for row in random_rows(6)], revisions=1)
    assert [one.text for one in summarize(batch_size=1)] == [one.text for one in summarize()]
    with pytest.raises(UserError, match="int8 is for x86 CPUs"):
        Summarizer.load(pretrained, "int8", "meta")


def test_text_and_tables_come_from_files_and_from_standard_input(bart, tmp_path):
    def documents(*arguments, **options):
        done = CliRunner().invoke(
            app, ["summarize", str(bart), *map(str, arguments)], catch_exceptions=False, **options
        )
        return [(row["id"], row["document"], row.get("reference")) for row in map(json.loads, done.stdout.splitlines())]

    (text := tmp_path / "a.txt").write_text("one\n\ntwo\n")
    (table := tmp_path / "b.csv").write_text("Body;Gist\nthree;3\n")
    assert documents(text, "-", input="piped") == [(str(text), "one\n\ntwo", None), ("standard input", "piped", None)]
    assert documents("--lines", input=text.read_text()) == [("0", "one", None), ("1", "two", None)]
    assert documents(input="id\ttext\nx\tthree\n") == [("x", "three", None)]
    assert documents(table, "--document-column=body", "--summary-column=gist") == [("0", "three", "3")]
    with pytest.raises(UserError, match=r"b\.csv:2: .* are: Body, Gist\. .*--document-column NAME"):
        documents(table)
    with pytest.raises(UserError, match="standard input:2: not valid JSON"):
        documents(input='{"text": "a"}\n{')


def test_neither_references_nor_the_model_are_overwritten(bart, tmp_path):
    model = shutil.copytree(bart, tmp_path / "model")
    for suffix in ("source", "target"):
        (tmp_path / f"a.{suffix}").write_text("text\n")
    for output in (tmp_path / "a.target", model / "config.json"):
        with pytest.raises(UserError, match="overwrite the input"):
            summarize_inputs(str(model), Inputs([tmp_path / "a.source"]), output, DecodeOptions())


def test_empty_summaries_and_those_at_the_limit_are_counted(bart, tmp_path, capsys):
    """Three tokens leave room only for those that are forced."""
    inputs = Inputs([write_jsonl(tmp_path / "in.jsonl", ROWS)])
    summarize_inputs(str(bart), inputs, tmp_path / "out.jsonl", DecodeOptions(max_length=3))
    said = capsys.readouterr().err
    assert "3 summaries at the length limit" in said and "3 of 3 summaries are empty" in said


def test_ctrl_c_keeps_the_rows_so_far(bart, tmp_path):
    source, output = write_jsonl(tmp_path / "in.jsonl", rows := random_rows(5000)), tmp_path / "out.jsonl"
    arguments = ["segre", "summarize", bart, source, "--output", output, "--batch-size=1"]
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # which a background job would ignore
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=interruptible) as job:
        wait_until(lambda: output.exists() and output.stat().st_size)
        job.send_signal(signal.SIGINT)
        said = job.communicate()[1]
    kept = [row["id"] for row in read_jsonl(output)]
    assert job.returncode and "Traceback" not in said and f"so far are in {output}" in said
    assert 0 < len(kept) < len(rows) and kept == [row["id"] for row in rows[: len(kept)]]
