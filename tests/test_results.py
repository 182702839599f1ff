"""The results page follows from the stored scores."""

from benchmarks.quality import split
from benchmarks.quality.__main__ import SCORES, read_scores, reading, tables
from conftest import ROOT
from tiny import read_jsonl, write_jsonl


def test_the_page_has_the_tables_of_the_stored_scores():
    page = (ROOT / "docs" / "results.md").read_text()
    assert all(table.rows and table.markdown().strip() in page for table in [*tables(SCORES), reading()])
    drafts = [row for row in read_scores(SCORES) if row["version"] == 0]
    for system in {row["system"] for row in drafts} - {"scitldr"}:
        assert sorted(row["id"] for row in drafts if row["system"] == system) == sorted(split.IDS["test"])


def test_a_revision_is_compared_with_its_own_draft_by_id(tmp_path):
    write_jsonl(tmp_path / "bart.jsonl", [{"id": str(x), "revisions": [{"rouge1": x}]} for x in range(9)])
    revised = [{"id": str(x), "revisions": [{"rouge1": x + 1}, {"rouge1": x + 3}]} for x in reversed(range(9))]
    write_jsonl(tmp_path / "segre.jsonl", revised)
    page = tables(tmp_path)[1].markdown()
    assert "1 revision \u2212 BART | 3.00 [3.00, 3.00]" in page and "draft | 2.00 [2.00, 2.00]" in page


def test_the_split_takes_each_article_once(tmp_path):
    ids = {"validation": split.IDS["validation"] + split.IDS["train"], "test": split.IDS["test"]}
    for name, own in ids.items():
        write_jsonl(tmp_path / f"{name}.jsonl", [{"id": x, "article": x[::-1], "highlights": "a"} for x in own])
    split.write_split(tmp_path / "few", str(tmp_path))
    found = {name: read_jsonl(tmp_path / "few" / f"{name}.jsonl") for name in split.IDS}
    assert [len(found[name]) for name in ("train", "validation", "test")] == [256, 233, 487]
    assert len({row["document"] for rows in found.values() for row in rows}) == 976
