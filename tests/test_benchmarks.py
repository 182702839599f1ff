"""The benchmark's two sides do the same work. Nothing here looks at a time."""

import sys

import pytest

from benchmarks import training
from conftest import ROOT, command
from tiny import random_rows


def test_the_stock_objective_is_the_same_objective(bart):
    rows = random_rows(8)
    requests = training.make_requests(str(bart), *([row[key] for row in rows] for key in ("document", "summary")))
    assert {len(request.drafted) for request in requests} == {1, 17}
    ours, stock = (side(str(bart), requests, "float32", dropout=0) for side in (training.ours, training.stock))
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
