import json
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segre_dist import UserError
from segre_dist.config import DataConfig
from segre_dist.data.token_cache import load_corpus
from segre_dist.model.folder import ModelFolder
from segre_dist.recipe import load_config
from segre_dist.train.sampler import Sampler, plan_update, seeded_subset
from tiny import VOCABULARY, random_rows, write_jsonl

ROWS = random_rows(4)
CLEAN = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(scope="module")
def tokenizer(bart):
    return ModelFolder.open(bart).tokenizer


@pytest.fixture
def load(tokenizer, tmp_path):
    def load(content, split="train", **settings):
        path = tmp_path / "rows.jsonl"
        if isinstance(content, list):
            write_jsonl(path, content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_corpus(
            DataConfig(train=str(path), test=str(path), **settings),
            split,
            replace(tokenizer, max_source_length=100),
            20,
        )

    return load


def rows_of(corpus):
    return [dict(id=corpus.id(i), document=corpus.document(i), summary=corpus.summary(i)) for i in range(len(corpus))]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.strip(),
        CLEAN.replace('"document"', '"Document"').replace('"id"', '"ID"'),
        CLEAN.replace('"document"', '"article"').replace('"summary"', '"highlights"'),
    ],
)
def test_other_ways_to_save_the_same_rows(load, content):
    corpus = load(content)
    assert rows_of(corpus) == ROWS
    assert corpus.digest == load(CLEAN).digest


def test_odd_characters_stay_in_their_record_and_special_tokens_stay_text(load, tokenizer):
    document = "a\rb\u2028c\u0085d <mask> </s> <pad> <s>"
    corpus = load('{"document": "' + document + '", "summary": "x .\\ny ."}')
    assert rows_of(corpus) == [dict(id="0", document=document, summary="x .\ny .")]
    tokens = corpus.source(0).tokens
    assert tokens[1:-1].min() > 3 and tokens.max() < VOCABULARY
    assert [tokenizer.decode(tokens), tokenizer.decode(corpus.reference(0).tokens)] == [document, "x . y ."]


def test_long_texts_are_cut_and_counted(load, tokenizer, capsys):
    documents = ["x" * 25_000, "y" * 98, "z" * 99]
    corpus = load([dict(document=document, summary=document[:19]) for document in documents])
    stock = tokenizer.stock(documents, truncation=True, max_length=100).input_ids
    assert [corpus.source(i).tokens.tolist() for i in range(3)] == stock
    assert [corpus.source(i).cut for i in range(3)] == [True, False, True]
    assert "3 documents, 2 cut to 100 tokens, 3 references cut to 20" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"document": "a", "summary": " \\n"}', "the summary is blank"),
        (b'{"document": null, "summary": "a"}', "the document is blank"),
        (b'{"body": "a", "summary": "a"}', "no field 'document' or .* are: body, summary. .*data.columns.document"),
        (b'{"document": ["a", 1], "summary": "a"}', "document must be text"),
        (b'{"Document": "a", "DOCUMENT": "b", "summary": "a"}', "both 'Document' and 'DOCUMENT'"),
        (b'{"document": "\\ud83d", "summary": "a"}', "document holds half of a surrogate pair"),
        (b'{"document": "caf\xe9", "summary": "a"}', "the text is not UTF-8"),
        (b'{"document": "a', "not valid JSON"),
        (b"[1]", "each line must hold one JSON object"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(load, line, message):
    with pytest.raises(UserError, match=rf"rows\.jsonl:6: {message}"):
        load(CLEAN.encode() + b"\n" + line)


def test_no_rows_and_no_file(load, tokenizer):
    with pytest.raises(UserError, match="no usable rows"):
        load("\n")
    with pytest.raises(UserError, match=r"no file or folder data/trian\.jsonl"):
        load_corpus(DataConfig(train="data/trian.jsonl"), "train", replace(tokenizer, max_source_length=9), 9)


def test_a_corpus_is_tokenised_once_and_mapped(load, capsys):
    rows = random_rows(1200, seed=5)
    first = load(rows)
    assert "Tokenising" in capsys.readouterr().err
    before, again = pa.total_allocated_bytes(), load(rows)
    assert pa.total_allocated_bytes() - before < 1000
    assert "Tokenising" not in capsys.readouterr().err
    assert rows_of(again) == rows
    rows[700]["document"] += "!"
    assert load(rows).digest != first.digest == again.digest
    assert rows_of(load(rows, limit={"train": 3})) == rows[:3]


def hub_copy(folder, configurations, columns):
    """Parquet files under a README that lists them, as the hub has them. The second row of each split is blank."""
    card = "---\nconfigs:\n"
    for name, subfolder in configurations.items():
        (folder / subfolder).mkdir(parents=True)
        card += f"- config_name: {name}\n  data_files:\n"
        for split in ("train", "validation", "test"):
            card += f"  - split: {split}\n    path: {subfolder}/{split}-*\n"
            values = [[f"{name} {split}", "", "last"], ["s", "t", "u"], ["a", "b", "c"]]
            pq.write_table(pa.table(values, names=columns), folder / subfolder / f"{split}-00000-of-00001.parquet")
    (folder / "README.md").write_text(card + "---\n")
    return folder


@pytest.mark.parametrize(
    ("recipe", "configurations", "columns"),
    [
        ("cnndm", {name: name for name in ("1.0.0", "2.0.0", "3.0.0")}, ["article", "highlights", "id"]),
        ("xsum", {"default": "data"}, ["document", "summary", "id"]),
    ],
)
def test_the_recipes_read_hub_data_sets(tmp_path, tokenizer, capsys, recipe, configurations, columns):
    folder, chosen = hub_copy(tmp_path / recipe, configurations, columns), list(configurations)[-1]
    data = load_config(recipe, [f"data.{split}={folder}" for split in ("train", "test")]).data
    train, test = (
        rows_of(load_corpus(data, split, replace(tokenizer, max_source_length=100), 20)) for split in ("train", "test")
    )
    assert train == [dict(id="a", document=f"{chosen} train", summary="s"), dict(id="c", document="last", summary="u")]
    assert [row["document"] for row in test] == [f"{chosen} test", "", "last"]
    said = capsys.readouterr().err
    assert f"1 blank rows skipped (first: {folder} (train), row 2)" in said and "1 blank rows kept" in said
    with pytest.raises(UserError, match="cannot load the data set"):
        load_corpus(data.model_copy(update={"config": "9.9"}), "train", replace(tokenizer, max_source_length=100), 20)


@given(st.lists(st.integers(1, 500), min_size=1, max_size=40), st.integers(1, 6), st.integers(1, 1500))
def test_a_plan_covers_each_document_once_within_budget(sizes, ranks, budget):
    plan = plan_update(sizes, ranks, budget)
    assert sorted(item for rank in plan for items in rank for item in items) == list(range(len(sizes)))
    assert len(plan) == ranks and len({len(rank) for rank in plan}) == 1
    assert all(len(items) == 1 or sum(sizes[item] for item in items) <= budget for rank in plan for items in rank)
    loads = [sum(sizes[item] for items in rank for item in items) for rank in plan]
    assert max(loads) - min(loads) <= max(sizes)


@given(st.integers(8, 60), st.integers(1, 70), st.integers(0, 2**32 - 1))
def test_epochs_cover_the_data_and_draws_depend_on_epoch_and_document(documents, batch_size, seed):
    def epoch(number, size):
        sampler = Sampler(documents, size, seed)
        steps = range(number * sampler.steps_per_epoch + 1, (number + 1) * sampler.steps_per_epoch + 1)
        return [(document, rng.random()) for step in steps for document, rng in sampler.batch(step)]

    first, second = epoch(0, batch_size), epoch(1, batch_size)
    assert sorted(dict(first)) == sorted(dict(second)) == list(range(documents)) and len(first) == documents
    assert list(dict(first)) != list(dict(second)) and not set(first) & set(second)
    assert second == epoch(1, 3)


def test_the_validation_subset_is_seeded():
    assert seeded_subset(1000, 50, 1) == seeded_subset(1000, 50, 1) != seeded_subset(1000, 50, 2)
    assert len(set(seeded_subset(1000, 50, 1))) == 50 and seeded_subset(3, 500, 1) == [0, 1, 2]


def test_an_edited_file_under_an_unchanged_card_is_read_again(tmp_path, tokenizer):
    folder = hub_copy(tmp_path / "corpus", {"default": "data"}, names := ["document", "summary", "id"])
    for text in ("January", "February"):
        pq.write_table(pa.table([[text], ["s"], ["a"]], names=names), folder / "data/train-00000-of-00001.parquet")
        assert load_corpus(DataConfig(train=str(folder)), "train", tokenizer, 20).document(0) == text
