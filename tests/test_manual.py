"""Runs every `segre` command and all the Python that the manual shows.

Folders with the hub's names hold tiny models and a few rows, and training makes one update. Launchers and `sbatch` are
left out here: test_distributed.py and test_slurm.py run them.
"""

import csv
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from conftest import ROOT
from segre_dist import stopping
from segre_dist.cli.commands import app
from tiny import random_rows, save_bart, save_classifier, write_jsonl
from tiny_families import save_t5

PAGES = [ROOT / "README.md", *sorted(page for page in (ROOT / "docs").glob("*.md") if page.stem != "extending")]
SCRIPTS = {"sbatch slurm/train.sh": "segre run", "--module segre_dist": "segre", "-m segre_dist": "segre"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """The arguments of each, with what is piped in. Tables show commands too."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"\| `((?:segre sweep|sbatch) [^`]+)`", page.read_text())
    for part in "&&".join(lines).split("&&"):
        line = re.sub(r"sbatch( --\S+)+", "sbatch", part)
        for script, command in SCRIPTS.items():
            line = line.replace(script, command)
        if "segre" in (words := shlex.split(line, comments=True)):
            arguments = [re.sub("^engine=.*", "engine=single", word) for word in words[words.index("segre") + 1 :]]
            if arguments[0] in ("run", "train", "candidates", "sweep") and "--help" not in arguments:
                arguments += ["train.steps=1", "train.epochs=null", "validation.size=2"]
            yield [word.replace("--submit", "--list") for word in arguments], words[1] if words[0] == "echo" else None


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    for name in ("bart-base", "bart-large-cnn", "bart-large-xsum"):
        save_bart(tmp_path / "facebook" / name)
    save_bart(tmp_path / "google" / "pegasus-xsum")
    save_classifier(tmp_path / "facebook" / "bart-large-mnli")
    save_t5(tmp_path / "google" / "flan-t5-small", flan=True, n_positions=128)
    (tmp_path / "data").mkdir()
    for seed, (split, count) in enumerate({"train": 20, "validation": 3, "test": 3}.items()):
        shutil.copy(write_jsonl(tmp_path / "data" / f"{split}.jsonl", rows := random_rows(count, seed)), tmp_path)
    for name in ("abisee/cnn_dailymail", "EdinburghNLP/xsum"):
        shutil.copytree(tmp_path / "data", tmp_path / name)
    write_jsonl(tmp_path / "other.jsonl", [dict(id=x["id"], prediction="a b", reference=x["summary"]) for x in rows])
    lines = {"test.target": "summary", "system.txt": "document", "test.source": "document", "article.txt": "document"}
    lines |= {"train.source": "document", "train.target": "summary"}
    for name, field in lines.items():
        (tmp_path / name).write_text("".join(row[field] + "\n" for row in rows))
    (tmp_path / "train.out").write_text("".join(16 * (row["summary"] + "\n") for row in rows))
    for name, header in {"mine.csv": ["text", "summary"], "news.csv": ["body", "lead"]}.items():
        with (tmp_path / name).open("w") as stream:
            csv.writer(stream).writerows([header, *([x["document"], x["summary"]] for x in random_rows(20))])
    with (tmp_path / "three_references.csv").open("w") as stream:
        three = ([x["document"], x["summary"], "a b", "c"] for x in rows)
        csv.writer(stream).writerows([["dialogue", "summary1", "summary2", "summary3"], *three])
    (tmp_path / "three.yaml").write_text(*blocks(ROOT / "docs" / "comparing.md", "yaml"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stopping, "listen", lambda: None)  # which would take over pytest's signals


@pytest.mark.slow
@pytest.mark.usefixtures("workplace")
def test_the_manuals_commands_and_code_run():
    verbs = set()
    for page in PAGES:
        for arguments, piped in commands(page):
            done = CliRunner().invoke(app, arguments, piped)
            assert done.exit_code == 0, f"{page.name}: segre {shlex.join(arguments)}: {done.exception!r}"
            verbs.add(arguments[0])
        for code in blocks(page, "python"):
            exec(code, {"text": "a b c"})
    assert verbs >= {"run", "summarize", "evaluate", "report", "sweep", "fetch", "copy", "compare"}
    assert Path("tables/three.tex").read_text().count(" & 2 & ") == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
