import json
import shutil

import datasets
import pytest
import torch

from segre_dist import UserError
from segre_dist.model.folder import ModelFolder
from tiny import random_rows, save_bart, stock_bart, write_jsonl


def shards(folder):
    return sorted((folder / "candidates").glob("shard-*"))


def test_a_shard_holds_the_models_own_beams_by_id(go, bart, tmp_path, capsys):
    rows = random_rows(3)
    folder = go(f"data.train={write_jsonl(tmp_path / 'rows.jsonl', rows)}", "candidates.groups=1", goal="candidates")
    tokenizer = ModelFolder.open(bart).tokenizer.stock
    for row, stored in zip(rows, datasets.Dataset.from_file(str(shards(folder)[0])), strict=True):
        source = torch.tensor([tokenizer(row["document"]).input_ids])
        wanted = stock_bart().generate(source, num_beams=3, num_return_sequences=3)
        assert (stored["id"], stored["text"]) == (row["id"], tokenizer.batch_decode(wanted, skip_special_tokens=True))
    assert json.loads((folder / "candidates" / "manifest.json").read_text())["model"] == str(bart)
    assert "of 3 are distinct" in capsys.readouterr().err
    assert not (folder / "model").exists()


def test_the_number_of_distinct_candidates_is_reported(go, capsys):
    folder = go("decode.max_length=4", "candidates.diversity_penalty=0.3", goal="candidates")
    pools = datasets.Dataset.from_file(str(folder / "candidates" / "shard-00000.arrow"))["text"]
    distinct = sum(len(set(pool)) for pool in pools) / len(pools)
    assert 1 < distinct < 3 and f"{distinct:.1f} of 3 are distinct" in capsys.readouterr().err


def test_a_rerun_makes_only_the_missing_shards(go, tmp_path):
    data = f"data.train={write_jsonl(tmp_path / 'rows.jsonl', random_rows(40))}"
    first, lost, last = shards(go(data, goal="candidates"))
    content, kept = lost.read_bytes(), [first.stat().st_ino, last.stat().st_ino]
    lost.unlink()
    go(data, goal="candidates")
    assert lost.read_bytes() == content
    assert [first.stat().st_ino, last.stat().st_ino] == kept


def test_stale_candidates_are_refused_and_moved_ones_are_not(go, bart, data, tmp_path):
    [shard] = shards(go(goal="candidates"))
    content = shard.read_bytes()
    changes = {
        "candidates.count=4": "count was 3 and is now 4",
        "candidates.diversity_penalty=2": "diversity_penalty was 1.0 and is now 2.0",
        "decode.max_length=12": "max_length was 16 and is now 12",
        "data.lowercase=true": "lowercase was False",
        "data.limit.train=12": "the training data's hash",
        "data.max_source_length=10": "the training data's hash",
        f"model.name={save_bart(tmp_path / 'other', seed=1)}": "the starting model's hash",
    }
    for change, message in changes.items():
        with pytest.raises(UserError, match=f"stale: .*{message}"):
            go(change, "data.truncation=head")
    moved = [shutil.copytree(path, tmp_path / f"moved{index}") for index, path in enumerate([bart, data])]
    go(f"model.name={moved[0]}", f"data.train={moved[1]}", "decode.beams=5", "train.steps=1")
    assert shard.read_bytes() == content

    (shard.parent / "manifest.json").write_text('{"version": 3}')
    with pytest.raises(UserError, match="format version 3"):
        go()
