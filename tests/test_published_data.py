"""Data as it is published is read right, or the user is asked."""

import bz2
import json
import zipfile

import datasets
import openpyxl
import pytest

from conftest import command
from segre_dist import UserError
from segre_dist.config import DataConfig
from segre_dist.data.splits import columns_of, open_split
from segre_dist.model.folder import ModelFolder
from segre_dist.readers.columns import Columns
from segre_dist.readers.inputs import Inputs
from segre_dist.recipe import load_config
from test_formats import LINES, PAIRS, ROWS, pairs, parallel, save, table
from tiny import random_rows, read_jsonl, write_jsonl


def read(tmp_path, name, content, **columns):
    content = content if isinstance(content, str) else json.dumps(content)
    return [one[1:3] for one in Inputs([save(tmp_path, {name: content})], Columns(**columns))]


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl.bz2": bz2.compress(LINES.encode())},
        {"a.jsonl": LINES.replace("\n", "\r")},
        parallel("a", end="\r"),
        {"a.json": json.dumps({"schema": {"fields": []}, "data": ROWS})},
        {"a.jsonl": "".join(json.dumps(row | {"data": [{"a": 1}]}) + "\n" for row in ROWS)},
        {"a.txt": "My articles\n" + table()},
        {"a.csv": "Exported articles, 2026\n" + table()},
    ],
)
def test_more_ways_to_save_the_same_rows(tmp_path, files):
    assert pairs(save(tmp_path, files)) == PAIRS


def test_a_zip_file_of_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("folder/a.csv", table())
        archive.writestr("__MACOSX/._a.csv", "")
    assert pairs(path) == PAIRS
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", table())
    with pytest.raises(UserError, match="holds 2 files"):
        pairs(path)


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
    book.active.append(["About this file"])
    sheet = book.create_sheet("rows")
    for row in [["My articles"], [], ["Article", "Highlights", "notes"], *PAIRS[:1], [], *PAIRS[1:]]:
        sheet.append(row)
    book.save(path)
    assert (
        pairs(path) == PAIRS
        and [row.where for row in open_split(DataConfig(train=str(path)), "train").rows()][1][-2:] == ":6"
    )
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="sheets rows and rows Copy"):
        pairs(path)


@pytest.mark.parametrize(
    ("name", "content", "wanted"),
    [
        ("a.tsv", 'text\tsummary\n"So, he said\tA\nit ended"\tB\n', [('"So, he said', "A"), ('it ended"', "B")]),
        ("a.tsv", 'text\tsummary\n"Two\nlines"\tA\n', [("Two\nlines", "A")]),
        ("piped", "title,document\nRiver,It rose.\nFlood,It fell.\n", [("It rose.", None), ("It fell.", None)]),
        ("a.src", "A. NEWLINE_CHAR B.\n", [("A. \n B.", None)]),
        ("a.json", {"document": "a", "target": {"lang": "en"}}, [("a", None)]),
        ("a.json", {"document": "a", "target": [1, 2]}, [("a", None)]),
        ("a.json", {"text": "a b", "summary": "A.<n>B. <q> C."}, [("a b", "A.\nB.\nC.")]),
        ("a.json", {"text": ["a", "b"], "summary": ["<S> A. </S>", "<S> B. </S>"]}, [("a b", "A.\nB.")]),
        ("a.json", {"article": "a", "highlights": ["A.", "B."]}, [("a", "A.\nB.")]),
        ("a.json", {"article": "a", "summary": ["A.", "B."]}, [("a", ["A.", "B."])]),
        ("a.json", {"article": ["a"], "references": ["A.", "B."]}, [("a", ["A.", "B."])]),
        ("a.csv", "dialogue,Summary 10,summary2,summary_1\na b c,J,,A\n", [("a b c", ["A", "J"])]),
    ],
)
def test_it_is_read_as_it_was_meant(tmp_path, name, content, wanted):
    assert read(tmp_path, name, content) == wanted


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,type,body\n1,article,It rose.\n2,article,It fell.\n", "Its fields are: id, type, body"),
        ("a.csv", "Row ID,Doc type,Body\n1,article,It rose.\n2,note,It fell.\n", "are: Row ID, Doc type, Body"),
        ("a.csv", 'id,body\n1,"It rose.\ntext\nIt fell."\n', "Its fields are: id, body"),
        ("a.csv", "document,text\nA title,The river rose overnight.\n", "either document or the longer text"),
        ("a.csv", "document,body\nr1.pdf,The river rose overnight.\n", "either document or the longer body"),
        ("a.json", {"text": "a b c", "summary": "a", "abstract": "b"}, "either summary or abstract"),
        ("a.json", {"source": ["a", "b"], "target": ["A.", "B."]}, "lists=sentences or .*lists=references"),
        ("a.jsonl", '{"text": "a", "x": ' + "[" * 200_000 + "]" * 200_000 + "}", ":1: the JSON is nested too deeply"),
        ("a.json", '[{"text": "a", "x": ' + "1" * 5000 + "}]", "too many digits"),
        ("a.xlsx", "text", "cannot be read as an Excel workbook"),
        ("a.zip", "text", "not a whole zip file"),
        ("a.csv.bz2", "text", "not a whole bzip2 file"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_or_the_message_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, name, content)


def test_the_user_settles_it(tmp_path):
    row = {"source": ["a", "b"], "target": ["A.", "B."]}
    assert read(tmp_path, "a.json", row, lists="sentences") == [("a b", "A.\nB.")]
    assert read(tmp_path, "a.json", row, lists="references") == [("a b", ["A.", "B."])]
    assert read(tmp_path, "a.json", {"abstract": "a b", "target": "A"}, chosen_document="abstract") == [("a b", "A")]


def test_no_file_of_a_folder_is_passed_over_in_silence(tmp_path, capsys):
    save(tmp_path, {"a/1.txt": "One.", "a/README.txt": "About.", "a/2.pdf": "", "c/1.txt": "a", "c/note 2.txt": "b"})
    assert [one.document for one in Inputs([tmp_path / "c"])] == ["a", "b"]
    assert [one.document for one in Inputs([tmp_path / "a"])] == ["One."] and "2.pdf" in capsys.readouterr().err
    save(tmp_path, {"a/summaries.jsonl": LINES, "b/train.jsonl": LINES, "b/train_2.jsonl": LINES, "b/test.csv": ""})
    with pytest.raises(UserError, match=r"1\.txt, summaries\.jsonl\. Name the file"):
        Inputs([tmp_path / "a"])
    assert pairs(tmp_path / "b") == PAIRS and "not read: train_2.jsonl." in " ".join(capsys.readouterr().err.split())


def test_a_cards_configuration_and_dev_split_and_a_saved_torch_format(tmp_path):
    files = "data_files: [{split: train, path: %s}, {split: dev, path: clean/b.jsonl}]"
    raw, clean = files % "train.jsonl", files % "clean/a.jsonl"
    card = f"---\nconfigs:\n- {{config_name: raw, {raw}}}\n- {{config_name: clean, {clean}}}\n---\n"
    rows = {"train.jsonl": json.dumps(ROWS[0]), "clean/a.jsonl": LINES, "clean/b.jsonl": json.dumps(ROWS[1])}
    save(tmp_path / "card", {"README.md": card} | rows)
    assert [pairs(tmp_path / "card", x, config="clean") for x in ("train", "validation")] == [PAIRS, PAIRS[1:2]]
    datasets.Dataset.from_list([row | {"id": 7} for row in ROWS]).with_format("torch").save_to_disk(tmp_path / "saved")
    data = DataConfig(train=str(tmp_path / "saved"))
    assert [columns_of(data).id(row) for row in open_split(data, "train").rows()] == [7] * 3


def test_a_loading_script_is_refused(tmp_path):
    with pytest.raises(UserError, match="scripts are no longer supported"):
        pairs(save(tmp_path, {"old/old.py": "", "old/README.md": ""}).parent)


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: " + "[" * 2000 + "]" * 2000, "nested too deeply"), ("? [&a [x, x], [*a, *a]]\n: 1", ":1: a key must be")],
    ids=["deep", "alias"],
)
def test_a_bad_recipe_is_no_blow_up(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_config(str(save(tmp_path, {"a.yaml": text})))


def test_copied_files_are_the_ones_that_are_used(tmp_path, monkeypatch):
    command("segre", "copy", cwd=tmp_path)
    (path := tmp_path / "recipes" / "cnndm.yaml").write_text(path.read_text() + "seed: 77\n")
    monkeypatch.chdir(tmp_path)
    assert load_config("cnndm").seed == 77


def test_a_run_keeps_a_blank_test_document_and_each_splits_own_columns(go, tmp_path):
    rows = [
        {"fname": row["id"], "talk": row["document"], "summary1": "a b", "summary2": "c"} for row in random_rows(2, 5)
    ]
    test = write_jsonl(tmp_path / "test.jsonl", [*rows, rows[0] | {"fname": "blank", "talk": ""}])
    columns = ["data.test_columns.document=talk", "data.test_columns.id=fname", "data.skip_blank=true"]
    folder = go(f"data.test={test}", *columns, "objective.name=mle", "train.steps=1", goal="test")
    found = [(row["id"], row["reference"]) for row in read_jsonl(folder / "predictions.jsonl")]
    assert found == [(id, ["a b", "c"]) for id in ("5-0", "5-1", "blank")] and (folder / "report.html").exists()


@pytest.mark.parametrize("truncation", ["head", "head_tail"])
def test_of_a_very_long_document_only_the_ends_are_tokenised(bart, monkeypatch, truncation):
    tokenizer, read = ModelFolder.open(bart).reading(truncation).tokenizer, []
    document = " ".join(row["document"] for row in random_rows(300)) * 60 + " h h g"
    ids, real = tokenizer.stock(document, add_special_tokens=False).input_ids, type(tokenizer)._ids
    monkeypatch.setattr(type(tokenizer), "_ids", lambda self, texts: read.extend(texts) or real(self, texts))
    short, found = tokenizer.encode(["a", document], 102)
    assert found.tokens.tolist() == [0, *(ids[:100] if truncation == "head" else ids[:50] + ids[-50:]), 2]
    assert found.lost == pytest.approx(len(ids) - 100, rel=0.01) and not short.cut
    assert sum(map(len, read)) <= 200_001 < len(document) / 3
