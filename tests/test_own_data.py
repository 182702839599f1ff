"""What a run does about a user's data before it trains: splits, overlap, long documents, imported candidates."""

import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runs import assert_same_run, column
from segre_dist import Summarizer, UserError
from segre_dist.config import DataConfig
from segre_dist.data.splits import open_split
from segre_dist.model.folder import ModelFolder
from segre_dist.store.tables import open_table
from tiny import random_rows, read_jsonl, write_jsonl


@pytest.fixture
def weightless(bart, tmp_path):
    return f"model.name={shutil.copytree(bart, tmp_path / 'empty', ignore=shutil.ignore_patterns('*.safetensors'))}"


@given(st.integers(10, 60), st.integers(0, 2**32))
def test_a_holdout_deals_each_document_to_one_split_with_its_copies(tmp_path_factory, count, seed):
    rows = [{"document": f"text {number}", "summary": "s"} for number in range(count)]
    copies = [row | {"document": row["document"].upper() + " "} for row in rows[:5]]
    path = write_jsonl(tmp_path_factory.getbasetemp() / "whole.jsonl", rows + copies)

    def ids(split, seed=seed):
        data = DataConfig(train=str(path), holdout={"validation": 0.01, "test": 0.3, "seed": seed})
        return [int(row.id()) for row in open_split(data, split).rows()]

    train, validation, test = map(ids, ("train", "validation", "test"))
    assert sorted(train + validation + test) == list(range(count + 5))
    assert [len({id % count for id in part}) for part in (validation, test)] == [1, round(0.3 * count)]
    assert all((id + count in part) for part in (train, validation, test) for id in part if id < 5)
    assert test == ids("test") and any(test != ids("test", seed + step) for step in (1, 2, 3))


def test_one_file_takes_a_run_through_every_stage(go, tmp_path):
    rows = [{"Text": row["document"], "Target": row["summary"]} for row in random_rows(20)]
    settings = [f"data.train={write_jsonl(tmp_path / 'all.jsonl', rows)}", "train.steps=1"]
    folder = go(*settings, "data.holdout.validation=0.1", "data.holdout.test=0.15", goal="test")
    predictions = read_jsonl(folder / "predictions.jsonl")
    assert len(predictions) == 3 and all(row["document"] == rows[int(row["id"])]["Text"] for row in predictions)
    assert column(folder, "validation")[0]["documents"] == 2
    with pytest.raises(UserError, match=r"set test or holdout\.test"):
        go("data.test=x.jsonl", "data.holdout.test=0.1")


def test_a_test_document_in_the_training_data_stops_the_run_or_is_dropped(go, data, tmp_path, weightless, capsys):
    train = read_jsonl(data / "train.jsonl")
    copy = train[2] | {"document": train[2]["document"].upper()}
    test = f"data.test={write_jsonl(tmp_path / 'test.jsonl', [*random_rows(1, 9), copy])}"
    with pytest.raises(UserError, match=r"1 of 2 test documents .*test\.jsonl:2 at .*train\.jsonl:3\. .*overlap=drop"):
        go(test, weightless)
    without = f"data.train={write_jsonl(tmp_path / 'without.jsonl', train[:2] + train[3:])}"
    assert_same_run(go(test, "data.overlap=drop"), go(without, name="without"))
    go(test, "data.overlap=keep", "train.steps=0", name="kept")
    assert "flatters the test scores" in capsys.readouterr().err
    with pytest.raises(UserError, match="No other training document"):
        go(f"data.test={data}/train.jsonl", "data.overlap=drop")


def test_repeated_ids_keep_their_own_rows(go, tmp_path, capsys):
    rows = [row | {"id": "same"} for row in random_rows(3, 9)]
    folder = go(f"data.test={write_jsonl(tmp_path / 'a.jsonl', rows)}", "train.steps=0", goal="test")
    assert [row["reference"] for row in read_jsonl(folder / "predictions.jsonl")] == [row["summary"] for row in rows]
    assert f"2 rows with an earlier row's id kept (first: {tmp_path}/a.jsonl:2)" in capsys.readouterr().err


def test_long_documents_need_a_choice_which_the_model_keeps(go, tmp_path, weightless, capsys):
    rows = [{"document": "a" * 200 + "b" * 198, "summary": "a"}, {"document": "c" * 98, "summary": "c"}]
    settings = [f"data.train={write_jsonl(tmp_path / 'long.jsonl', rows)}", "data.max_source_length=101"]
    with pytest.raises(UserError, match=r"101 tokens cuts 60% .*data\.truncation=head_tail"):
        go(*settings, weightless)
    assert "250 / 370 / 397 / 400 tokens at the 50th / 90th / 99th / 100th percentile" in capsys.readouterr().err
    model = go(*settings, "data.truncation=head_tail", "train.steps=1") / "model"
    tokenizer, kept = ModelFolder.open(model).tokenizer, "a" * 50 + "b" * 49
    assert [tokenizer.decode(x.tokens) for x in tokenizer.encode([row["document"] for row in rows], 101)] == [
        kept,
        "c" * 98,
    ]
    assert tokenizer.decode(tokenizer.encode_summaries([rows[0]["document"]], 101)[0].tokens) == "a" * 99
    for truncation, same in [(None, kept), ("head", "a" * 99)]:
        summarizer = Summarizer.from_pretrained(model, "float32", truncation=truncation)
        long, short = summarizer.summarize([rows[0]["document"], same], batch_size=1)
        assert long.versions == short.versions and (long.truncated, short.truncated) == (True, False)


def stored_candidates(folder):
    return [row for path in sorted(folder.glob("candidates/shard-*")) for row in open_table(path)["text"].to_pylist()]


def test_brios_candidates_become_the_pool(go, tmp_path, weightless):
    rows = random_rows(18)
    pools = [[f"{row['summary']} {letter}" for letter in "wxyz"] for row in rows]
    for suffix, lines in {
        "source": [row["document"] for row in rows],
        "target": [row["summary"] for row in rows],
        "out": [text for pool in pools for text in pool],
    }.items():
        (tmp_path / f"train.{suffix}").write_text("\n".join(lines) + "\n")
    (tmp_path / "json").mkdir()
    for number, (row, pool) in enumerate(zip(rows, pools, strict=True)):
        fields = {"article_untok": [row["document"]], "abstract_untok": [row["summary"]]}
        fields["candidates_untok"] = [[[text], 0.5] for text in pool]
        (tmp_path / "json" / f"{number}.json").write_text(json.dumps(fields))

    lines = go(f"data.train={tmp_path}/train.source", f"candidates.file={tmp_path}/train.out", "objective.name=brio")
    assert stored_candidates(lines) == [pool[:3] for pool in pools]
    files = go(f"data.train={tmp_path}/json", f"candidates.file={tmp_path}/json", "objective.name=brio", name="files")
    assert_same_run(files, lines)
    some = f"data.train={write_jsonl(tmp_path / 'some.jsonl', rows[1::5])}"
    part = go(some, f"candidates.file={tmp_path}/train.out", name="part", goal="candidates")
    assert stored_candidates(part) == [pool[:3] for pool in pools[1::5]]

    other = f"data.train={write_jsonl(tmp_path / 'other.jsonl', [rows[3], rows[2]])}"
    with pytest.raises(UserError, match=r"no candidates for the document at .*other\.jsonl:2"):
        go(other, f"candidates.file={tmp_path}/train.out", weightless, name="other")
    (tmp_path / "train.out").write_text("a\n" * 71)
    with pytest.raises(UserError, match="71 lines, which is no multiple of the 18"):
        go(some, f"candidates.file={tmp_path}/train.out", weightless, name="short")


@pytest.mark.parametrize(("sample", "given"), [("brio_candidates", ""), ("brio_raw_data/test.source", "test.out")])
def test_brios_own_samples_import(go, real_data, sample, given):
    path = real_data / "formats" / sample
    settings = [f"data.train={path}", f"candidates.file={path.with_name(given) if given else path}"]
    pools = stored_candidates(go(*settings, "candidates.count=16", "data.truncation=head", goal="candidates"))
    assert [len(pool) for pool in pools] == [16] * (1 + bool(given))
    assert pools[0][0].lower().startswith("juan arango bites")


def test_a_run_overwrites_no_input(go, recipe, data, tmp_path):
    folder = go(f"data.test={data}", "train.steps=0", goal="test")
    with pytest.raises(UserError, match="would overwrite its input"):
        go(f"data.test={folder}/../run/predictions.jsonl", "train.steps=0", goal="test")
    (tmp_path / "mine").mkdir()
    own = shutil.copy(recipe, tmp_path / "mine" / "config.yaml")
    with pytest.raises(UserError, match=r"would overwrite .*config\.yaml"):
        go(name="mine")
    assert own.read_text() == recipe.read_text()
