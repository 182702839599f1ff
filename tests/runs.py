"""Reads and compares run folders and versions."""

import json

import pytest
from torch.testing import assert_close

from conftest import checkpoint_tensors
from segre_dist.decode.revise import draft_and_revise
from segre_dist.model.folder import ModelFolder
from tiny import read_jsonl


def versions_of(*arguments):
    return [versions for versions, _ in draft_and_revise(*arguments)]


def column(folder, name):
    return [row[name] for row in read_jsonl(folder / "metrics.jsonl")]


def kept(folder):
    return json.loads((folder / "model" / "selection.json").read_text())


def assert_same_run(found, wanted):
    assert_close(checkpoint_tensors(found), checkpoint_tensors(wanted), atol=0, rtol=0)
    assert_close(*(ModelFolder.open(folder / "model").load_weights() for folder in (found, wanted)), atol=0, rtol=0)
    for name in ("step", "loss", "grad_norm", "lr"):
        assert column(found, name) == column(wanted, name)


def assert_match(found, wanted):
    """As near as two engines come in fp32."""
    for name in ("step", "loss", "grad_norm"):
        assert column(found, name) == pytest.approx(column(wanted, name), rel=1e-5)
    assert_close(checkpoint_tensors(found), checkpoint_tensors(wanted), atol=1e-4, rtol=0)
    assert_close(*(ModelFolder.open(folder / "model").load_weights() for folder in (found, wanted)), atol=1e-4, rtol=0)


def stored_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.parent.name != ".lock"]


def rows_logged(folder):
    path = folder / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0
