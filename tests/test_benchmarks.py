"""The benchmark's two sides do the same work. Nothing here looks at a time."""

import json
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import BartConfig

from benchmarks import cost, training
from benchmarks.gpu_check.plan import Row
from conftest import CPU, ROOT, command
from segre_dist.data.packing import Request, ScoreBatch
from segre_dist.data.tokenizer import Text
from segre_dist.doctor.machine import ENGINES, has_engine
from segre_dist.doctor.trial import save_random_model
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


def test_the_command_compares_equal_texts(bart, data):
    options = [
        "--model",
        bart,
        "--documents",
        3,
        "--work",
        "decode",
        "--dtype",
        "float32",
        "--beams",
        4,
        "--peer-batch",
        2,
    ]
    assert (
        "3 texts equal" in command(sys.executable, "-m", "benchmarks", data / "test.jsonl", *options, cwd=ROOT).stdout
    )


def test_the_count_of_operations_equals_torchs(bart, requests):
    updater = training.updater(str(bart), "bfloat16")
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        updater.update(1, [""] * len(requests), requests, 0.0)
    config, lengths = updater.pretrained.config, [len(text.tokens) for one in requests for text in one.texts]
    logits_again = 2 * config.d_model * config.vocab_size * sum(lengths)
    masked_half = 3 * config.decoder_layers * 2 * config.d_model * sum(length**2 for length in lengths)
    assert sum(cost.operations(config, one) for one in requests) + logits_again + masked_half == pytest.approx(
        counter.get_total_flops(), rel=1e-3
    )


def test_the_formula_for_memory_is_near_what_autograd_keeps(tmp_path):
    """A CPU keeps a little more than a GPU: wider dropout masks, and each attention's output twice."""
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

    by_formula = cost.memory_gb(config, [request] * 2) - cost.memory_gb(config, [request])
    assert by_formula < kept([request] * 2) - kept([request]) < 1.2 * by_formula


def test_a_goal_is_met_or_missed():
    rows = [Row("", 39, at_least=40), Row("", 41, at_least=40), Row("", 2, at_most=1), Row("", 0.5, at_most=1)]
    assert [row.meets_goal for row in [*rows, Row("", 3), Row("", at_most=1)]] == [False, True, False, True, None, None]


@pytest.mark.slow
def test_the_gpu_check_runs_through_on_a_cpu(tmp_path):
    output = tmp_path / "check.json"
    options = [f"OPTIONS=--output {output}", f"PYTHON={sys.executable}"]
    table = command("make", "gpu-check", *options, cwd=ROOT, timeout=900).stdout
    rows = {row["name"]: row for row in json.loads(output.read_text())["rows"]}
    for engine in ENGINES:
        row = rows.pop(f"engine {engine}: last loss")
        assert row["status"] == ("ok" if has_engine(engine) else "not installed")
    assert rows.pop("kernel tests")["status"] == ("ok" if find_spec("triton") else "not installed")
    assert {"edit distance", "memory, 12 candidates", "update's speed-up", "search's speed-up"} < set(rows)
    for name, row in rows.items():
        assert row["status"] == "ok" and row["value"] > 0 and name in table
        assert row["meets_goal"] is None, "a tiny model on a CPU proves nothing about the goals"
