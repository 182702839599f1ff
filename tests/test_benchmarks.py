"""The benchmark's two sides do the same work. Nothing here looks at a time."""

import json
import os
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import BartConfig

from benchmarks import cost, decoding, peer_search, scale, training
from benchmarks.floors import Rates, search_floor
from benchmarks.gpu_check.plan import Row
from benchmarks.scaling import Speeds, update_seconds
from benchmarks.stock_segre import StockSegre
from conftest import CPU, ROOT, command
from segre_dist.data.tokenizer import Text
from segre_dist.doctor.machine import ENGINES, has_engine
from segre_dist.doctor.trial import save_random_model
from segre_dist.model.backbones import architecture_of
from segre_dist.model.batch import Request, ScoreBatch
from tiny import random_rows, random_sources


@pytest.fixture(scope="module")
def requests(bart):
    rows = random_rows(8)
    return training.make_requests(str(bart), *([row[key] for row in rows] for key in ("document", "summary")))


def test_the_stock_objective_is_the_same_objective(bart, requests):
    assert {len(request.drafted) for request in requests} == {1, 17}
    ours = training.ours(str(bart), requests, "float32", dropout=0)
    for at_a_time in (1, 3):
        stock = training.stock(str(bart), requests, "float32", 0, at_a_time)
        assert (ours.loss, ours.grad_norm) == pytest.approx((stock.loss, stock.grad_norm), rel=1e-4)


def test_the_stock_brio_is_the_same_objective(bart):
    texts = ([row[key] for row in random_rows(4)] for key in ("document", "summary"))
    requests = training.make_requests(str(bart), *texts, name="brio")
    ours = training.ours(str(bart), requests, "float32", 0, name="brio")
    for at_a_time in (1, 3):
        stock = training.stock(str(bart), requests, "float32", 0, at_a_time, name="brio")
        assert (ours.loss, ours.grad_norm) == pytest.approx((stock.loss, stock.grad_norm), rel=1e-4)


@pytest.mark.slow
def test_the_command_compares_equal_texts(bart, data):
    options = "--peer transformers --work search revision edits update start --dtype float32"
    options += " --beams 4 --documents 3 --rounds 1"
    call = [sys.executable, "-m", "benchmarks", data / "test.jsonl", "--model", bart, *options.split()]
    printed = command(*call, cwd=ROOT, timeout=1200).stdout
    for line in (
        "3 of 3 texts equal",
        "trained weights",
        "the command",
        "a revision",
        "3 edits",
        "frozen encoder",
        "train.steps",
    ):
        assert line in printed


def test_both_sides_of_a_search_write_the_same(bart):
    documents = [row["document"] for row in random_rows(3)]
    decoded, floor = decoding.ours(str(bart), documents, "float32", 4, Rates(1e9, 1e9))
    assert decoded.texts == peer_search.stock(str(bart), documents, "float32", 4, batch_size=2).texts
    assert decoding.ours(str(bart), documents, "float32", 4, Rates(2e9, 2e9))[1] == pytest.approx(floor / 2)


def test_a_steps_floor_is_its_operations_or_its_bytes():
    config = architecture_of(
        BartConfig(vocab_size=10, d_model=2, encoder_layers=0, decoder_layers=1, decoder_ffn_dim=3)
    )
    weights, keys, projection = 6 * 4 + 2 * 2 * 3 + 2 * 10, 2 * 2 * 5, 5 * 4 * 4
    assert search_floor(config, [5], [4], 4, (2, 4), Rates(1, 1e9)) == projection + 2 * 4 * (weights + keys)
    assert search_floor(config, [5], [4], 4, (2, 4), Rates(1e12, 1)) == pytest.approx(2 * weights + 4 * keys)


@pytest.mark.parametrize("kind", ["plain", "frozen", "stock"])
def test_the_count_of_operations_equals_torchs(bart, requests, kind):
    updater = training.updater(str(bart), "bfloat16", freeze="encoder" if kind == "frozen" else "nothing")
    config, lengths = updater.pretrained.spec.backbone, [len(text.tokens) for one in requests for text in one.texts]
    update, logits_again = partial(updater.update, 1, [""] * len(requests)), 2 * config.d_model * config.vocab_size
    if kind == "stock":
        update, logits_again = StockSegre(updater.pretrained, None, CPU, torch.float32).update, 0
        paths = [texts for one in requests for texts in (one.drafted, one.revised)]
        lengths = [max(len(text.tokens) for text in texts) for texts in paths for _ in texts]
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        update(requests, 0.0)
    masked_half = 3 * config.decoder_layers * 2 * config.d_model * sum(length**2 for length in lengths)
    needed = sum(cost.operations(config, one, kind == "frozen", kind == "stock") for one in requests)
    # With frozen embeddings, the first layers also skip their input's gradient.
    tolerance = 0.01 if kind == "frozen" else 1e-3
    assert needed + logits_again * sum(lengths) + masked_half == pytest.approx(counter.get_total_flops(), rel=tolerance)


def test_efficiency_falls_with_uneven_documents_slow_links_and_a_slow_host():
    config, (short, long) = (
        architecture_of(BartConfig()),
        (Request(np.zeros(n), [text], text.tokens, [text]) for n in (9, 900) for text in [Text(np.zeros(9))]),
    )

    def efficiency(requests, engine, *speeds):
        alone, together = (update_seconds(config, requests, engine, ranks, Speeds(1e14, *speeds)) for ranks in (1, 8))
        return alone / together / 8

    assert efficiency([long] * 8, "zero2", np.inf) == pytest.approx(1)
    assert efficiency([long, *[short] * 7], "zero2", np.inf) < 0.2
    slow = [efficiency([long] * 64, engine, 1e10) for engine in ("ddp", "zero1", "fsdp")]
    assert 1 > slow[0] > slow[1] > slow[2]
    assert efficiency([long] * 8, "fsdp", np.inf, 1e-3) == pytest.approx(1 / 8)  # the host is all that counts


@pytest.mark.slow
def test_every_stage_of_the_scale_benchmark_runs():
    found = scale.stages([word for row in random_rows(50) for word in row["document"].split()], 40)
    assert len(found) == 6 and all(seconds > 0 and memory > 0 for seconds, memory in found.values())


def test_the_formula_for_memory_is_near_what_autograd_keeps(tmp_path):
    """On the reference path, where a CPU also keeps wider dropout masks, and each attention's output twice."""
    config = BartConfig(vocab_size=320, d_model=128, encoder_ffn_dim=512, decoder_ffn_dim=512, encoder_layers=2)
    config.update({"decoder_layers": 3, "encoder_attention_heads": 2, "decoder_attention_heads": 2})
    updater = training.updater(str(save_random_model(tmp_path, config, 9, CPU)), "bfloat16")
    texts = list(map(Text, random_sources(9)))
    request = Request(np.full(90, 7, np.int32), texts[:1], texts[1].tokens, texts)

    def kept(requests):
        storages = {}
        batch = ScoreBatch.of(requests, updater.pretrained.special, "source+draft", CPU)
        with saved_tensors_hooks(lambda x: storages.update({x.untyped_storage().data_ptr(): x}), lambda x: x):
            updater.engine.forward(batch)
        return sum(x.untyped_storage().nbytes() for x in storages.values()) / 1e9

    config = updater.pretrained.spec.backbone
    by_formula = cost.memory_gb(config, [request] * 2, fused=False) - cost.memory_gb(config, [request], fused=False)
    assert by_formula < kept([request] * 2) - kept([request]) < 1.2 * by_formula


def test_a_goal_is_met_or_missed():
    rows = [Row("", 39, at_least=40), Row("", 41, at_least=40), Row("", 2, at_most=1), Row("", 0.5, at_most=1)]
    assert [row.meets_goal for row in [*rows, Row("", 3), Row("", at_most=1)]] == [False, True, False, True, None, None]


@pytest.mark.slow
def test_the_gpu_check_runs_through_on_a_cpu(tmp_path):
    output = tmp_path / "check.json"
    options = [f"OPTIONS=--output {output}", f"PYTHON={sys.executable}"]
    table = command("make", "gpu-check", *options, cwd=ROOT, timeout=900, env=os.environ | {"COLUMNS": "160"}).stdout
    rows = {row["name"]: row for row in json.loads(output.read_text())["rows"]}
    for engine in ENGINES:
        row = rows.pop(f"engine {engine}: last loss")
        assert row["status"] == ("ok" if has_engine(engine) else "not installed")
    assert rows.pop("kernel tests")["status"] == ("ok" if find_spec("triton") else "not installed")
    assert {"edit distance", "memory, 12 candidates", "update's speed-up", "search's speed-up"} < set(rows)
    for name, row in rows.items():
        assert row["status"] == "ok" and row["value"] > 0 and name in table
        assert row["meets_goal"] is None, "a tiny model on a CPU proves nothing about the goals"
