"""Damage that keeps a file's size is found, named and, where that is possible, mended."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from runs import assert_same_run
from segre_dist import Summarizer, UserError
from segre_dist.errors import Damaged
from segre_dist.model.tensor_files import write_tensors
from segre_dist.store.tables import open_table, write_table
from segre_dist.store.tensors import verify


def flip(path, at=None, bit=0):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4 if at is None else at] ^= 1 << bit
    path.with_name("new").write_bytes(content)  # not in place, since the file may be mapped
    path.with_name("new").replace(path)


@given(st.integers(1, 4000), st.integers(0, 7))
def test_any_flipped_bit_of_the_data_is_found(tmp_path_factory, back, bit):
    table, tensors = (tmp_path_factory.getbasetemp() / name for name in ("flipped.arrow", "flipped.safetensors"))
    write_table(table, pa.schema({"x": pa.int32()}), [{"x": np.arange(1000)}])
    write_tensors(tensors, {"x": torch.arange(1000.0)})
    for path, read in [(table, open_table), (tensors, verify)]:
        read(path)
        flip(path, -back, bit)
        with pytest.raises(Damaged, match=path.name):
            read(path)


@pytest.mark.parametrize(
    ("name", "damage"),
    [("part-000.safetensors", flip), ("part-000.safetensors", Path.unlink), ("state.json", lambda x: flip(x, 0))],
)
def test_training_goes_on_from_the_checkpoint_before(go, stop_after, capsys, name, damage):
    folder = stop_after(3, "train.save_every=2")
    damage(folder / "checkpoints" / "step-000000003" / name)
    assert_same_run(go(), go(name="straight"))
    said = capsys.readouterr().err
    assert "step-000000003" in said and "resuming after step 2" in said


def test_the_only_checkpoint_and_the_model_are_named(go):
    folder = go("train.steps=1")
    flip(folder / "checkpoints/step-000000001/part-000.safetensors")
    with pytest.raises(UserError, match=r"part-000\.safetensors is damaged.*No earlier checkpoint"):
        go()
    for name in ("reviser", "model"):
        flip(folder / "model" / f"{name}.safetensors")
        with pytest.raises(UserError, match=rf"{name}\.safetensors is damaged"):
            Summarizer.from_pretrained(folder / "model")


def test_shards_notes_and_the_token_cache_are_made_again(go, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("SEGRE_CACHE", str(tmp_path / "cache"))
    folder = go("objective.name=brio", goal="candidates")
    paths = [*folder.rglob("*.arrow"), *Path(os.environ["SEGRE_CACHE"]).rglob("*.arrow")]
    assert len(paths) == 3
    for path in paths:
        content = path.read_bytes()
        flip(path)
        go("objective.name=brio", goal="candidates")
        assert path.read_bytes() == content and f"{path} is damaged" in capsys.readouterr().err
