"""Every input format gives the same rows, or an error that names the place."""

import csv
import gzip
import io
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segre_dist import UserError
from segre_dist.config import DataConfig
from segre_dist.data.splits import columns_of, open_split
from segre_dist.readers.columns import Columns
from segre_dist.readers.inputs import Inputs
from segre_dist.readers.row import MOST_CHARACTERS

PAIRS = [('"Yes," she said; twice\u2028over.', "NA"), ("007", "Café, <mask> | b"), ("Third one.", "null")]
ROWS = [{"article": document, "highlights": summary} for document, summary in PAIRS]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def table(rows=PAIRS, header=("article", "highlights"), **dialect):
    csv.writer(stream := io.StringIO(), **dialect).writerows([header, *rows])
    return stream.getvalue()


def save(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        content = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / next(iter(files))


def pairs(path, split="train", **settings):
    data = DataConfig(**{"train": str(path), split: str(path)}, **settings)
    return [(columns_of(data).document(row), columns_of(data).summary(row)) for row in open_split(data, split).rows()]


def parallel(name, suffixes=(".source", ".target"), end="\n"):
    return {name + suffix: "".join(pair[side] + end for pair in PAIRS) for side, suffix in enumerate(suffixes)}


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl.gz": LINES},
        {"a.json": LINES},
        {"a.txt": LINES},
        {"a.json": json.dumps(ROWS)},
        {"a.jsonl": json.dumps(ROWS, indent=1)},
        {"a.JSON": "\ufeff" + json.dumps({"version": 1, "data": ROWS}, indent=2)},
        {"a.csv": table()},
        {"a.csv.gz": table(lineterminator="\r")},
        {"a.CSV": "\ufeffsep=;\nMy articles, 2026\n\n" + table(header=(" Text", "TARGET"), delimiter=";") + ";\n\n"},
        {"a.csv": table([("1", *pair, "") for pair in PAIRS], ("", "dialogue", "summary", ""))},
        {"a.csv": table(PAIRS[:1]) + table(PAIRS[1:])},
        {"a.tsv": table(delimiter="\t")},
        {"a.tsv": "source\ttarget\n" + "".join("\t".join(pair) + "\n" for pair in PAIRS)},
        {"a.txt": table(delimiter="\t")},
        parallel("a"),
        parallel("a", (".src.gz", ".tgt.gz"), "\r\n\r\n"),
    ],
)
def test_each_way_to_save_the_same_rows(tmp_path, files):
    assert pairs(save(tmp_path, files)) == PAIRS


@given(
    st.lists(st.tuples(*[st.text('a,;|"\t\n\r\u2028 ').map("x{}x".format)] * 2), min_size=1), st.sampled_from(",;\t|")
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    path = save(tmp_path_factory.getbasetemp(), {"written.csv": table(rows, delimiter=separator)})
    assert pairs(path) == [tuple(text.replace("\r\n", "\n") for text in row) for row in rows]


def test_parquet_and_saved_data_sets(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    splits = {"train": datasets.Dataset.from_list(ROWS), "val": datasets.Dataset.from_list(ROWS[:1])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    assert (
        pairs(tmp_path / "a.parquet") == pairs(tmp_path / "saved") == pairs(tmp_path / "saved/train", "test") == PAIRS
    )
    assert pairs(tmp_path / "saved", "validation") == PAIRS[:1]
    with pytest.raises(UserError, match=r"data\.test: .* has no test split .* train, val"):
        pairs(tmp_path / "saved", "test")
    with pytest.raises(UserError, match="several splits"):
        Inputs([tmp_path / "saved"])


def test_a_folder_gives_each_split_its_files_in_order(tmp_path):
    shards = {f"x.train.{number}.json": json.dumps([row]) for number, row in zip((10, 2, 1), ROWS[::-1], strict=True)}
    save(tmp_path, shards | parallel("val") | {"test/0.csv": table(PAIRS[:1]), "test notes.txt": "", ".train.csv": ""})
    assert [pairs(tmp_path, split) for split in ("train", "validation", "test")] == [PAIRS, PAIRS, PAIRS[:1]]
    save(tmp_path, {"train_old.json": LINES})
    with pytest.raises(UserError, match=r"train_old\.json, x\.train\.10\.json\. Name the file"):
        pairs(tmp_path)


def test_stories_presumm_and_brio(tmp_path):
    story = "A title\r\n\r\nIt rained.\r\n\r\n@highlight\r\n\r\nRain fell\r\n\r\n@highlight\r\n\r\nWhy?"
    presumm = [{"src": [["it", "rained", "."], ["again"]], "tgt": [["rain"], ["more", "rain"]]}]
    brio = {"article": [], "article_untok": ["It rained.", "Again."], "abstract_untok": ["Rain.", "More."]}
    save(tmp_path, {"s/b.story": story, "s/test.story": "Only text.", "p.json": json.dumps(presumm)})
    save(tmp_path, {"0.json": json.dumps(brio | {"candidates_untok": [[["A.", "B."], 0.4]]})})
    assert pairs(tmp_path / "s") == [("A title . It rained.", "Rain fell .\nWhy?"), ("Only text.", "")]
    assert pairs(tmp_path / "p.json") == [("it rained . again", "rain\nmore rain")]
    assert pairs(tmp_path / "0.json") == [("It rained. Again.", "Rain.\nMore.")]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": table() + '"open,b\nc,d\n'}, r"a\.csv:5: not valid CSV"),
        ({"a.csv": table([("two\nlines", "b")]) + "a, unquoted,b\n"}, r"a\.csv:4: the row has 3 fields"),
        ({"a.tsv": "text\tsummary\na\rb\tc\n"}, r"a\.tsv:2: the row has 1 fields"),
        ({"a.csv": table(header=("text", "text"))}, r"a\.csv:1: two columns have the same name"),
        ({"a.csv": table(header=("body", "gist"), delimiter=";")}, r"are: body, gist\..*data\.columns\.document=NAME"),
        ({"a.csv": table(header=("text", "gist"))}, r"a\.csv:2: no field 'summary'.*data\.columns\.summary=NAME"),
        ({"a.csv": table().encode("cp1252", "ignore")}, r"a\.csv:3: the text is not UTF-8"),
        ({"a.json": '[\n{"text": "a",}\n]'}, r"a\.json:2: not valid JSON"),
        ({"a.json": json.dumps([ROWS[0], "b"])}, r"a\.json, item 2: expected an object"),
        ({"a.json": '[{"src": [1], "tgt": [2]}]'}, "item 1: it has the fields of PreSumm or BRIO"),
        ({"a.jsonl": '{"source": "CNN", "content": "The real text.", "summary": "a"}'}, ":1: either source or the lo"),
        ({"a.parquet": "text"}, r"a\.parquet cannot be read as Parquet"),
        ({"a.GZ": gzip.compress(LINES.encode())[:-9]}, r"a\.GZ is not a whole gzip file"),
        ({"a.source": "a\nb\rc\n", "a.target": "a\nb\nc\n"}, r"a\.source has 2 lines, and .*a\.target has 3"),
        ({"a.source": "a\n"}, r"needs its summaries in .*a\.target"),
        ({"a.jsonl.gz": LINES + "x" * (MOST_CHARACTERS + 1)}, r"a\.jsonl\.gz:4: a line may have 10,000,000 char"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_place(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        pairs(save(tmp_path, files))


def test_columns_can_be_named(tmp_path):
    path = save(
        tmp_path, {"a.csv": "A title\n" + table([("CNN", *pair) for pair in PAIRS], ("source", "Body", "gist"))}
    )
    assert pairs(path, columns={"document": "body", "summary": "Gist"}) == PAIRS
    assert [one.document for one in Inputs([path], Columns("BODY"))] == [document for document, _ in PAIRS]


def test_plain_text_is_one_document_or_one_on_each_line(tmp_path):
    text = "The article, text, and more. \r\n\r\nA second\u2028paragraph.\r\n"
    first = save(tmp_path, {"notes/1.txt": "\ufeff" + text, "notes/b.txt": "b", "c.source": text})
    whole = "The article, text, and more.\n\nA second\u2028paragraph."
    assert [one[:2] for one in Inputs([first.parent])] == [(str(first), whole), (str(first.with_name("b.txt")), "b")]
    by_line = [("0", "The article, text, and more."), ("1", "A second\u2028paragraph.")]
    assert [one[:2] for one in Inputs([first], by_line=True)] == by_line
    assert [one[:2] for one in Inputs([tmp_path / "c.source"])] == by_line


@pytest.mark.parametrize(
    ("sample", "split", "count"),
    [
        ("brio_candidates", "train", 1),
        ("brio_raw_data", "test", 2),
        *(("fairseq", split, 10) for split in ("train", "validation", "test")),
        ("hf_csv", "train", 50),
        ("presumm", "train", 6),
        ("story", "train", 20),
    ],
)
def test_real_samples(real_data, sample, split, count):
    found = pairs(real_data / "formats" / sample, split)
    assert len(found) == count and all(len(document) > len(summary) > 20 for document, summary in found)


def test_stories_give_the_hubs_text(real_data):
    stories = {one.id: one for one in Inputs([real_data / "formats" / "story"])}
    hubs = [one for one in Inputs([real_data / "formats" / "hf_csv"]) if one.id in stories]
    assert len(hubs) == 10
    assert all(one.reference == stories[one.id].reference for one in hubs)
