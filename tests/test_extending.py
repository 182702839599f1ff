"""Runs the code and the commands of docs/extending.md, on the tiny model."""

import math
import re
import shlex

import pytest

from conftest import ROOT
from runs import column
from segre_dist import UserError

PAGE = (ROOT / "docs" / "extending.md").read_text()


def test_the_page_adds_an_objective_and_a_reward(go, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1])
    monkeypatch.syspath_prepend(tmp_path)
    objective, reward, of_texts = (
        shlex.split(line)[-1] for line in PAGE.splitlines() if line.startswith("PYTHONPATH=.")
    )
    # At this scale all three candidates are equally likely.
    assert column(go(objective, "objective.scale=1e-9", name="a"), "loss_rank") == pytest.approx([math.log(3)] * 5)
    assert column(go(of_texts, "objective.draft_rate=1", "train.steps=1", name="b"), "reward_texts")[0] < 0
    # A model with the data's own few words writes some of the reference's bigrams.
    words = [f"model.scratch.{setting}" for setting in ("tokens=words", "width=8", "layers=1")]
    words += ["model.name=from_scratch", "decode.max_length=12", "decode.min_length=12", "objective.draft_rate=1"]
    words += ["mle.steps=30", "mle.lr=0.1"]
    bigrams, default = (column(go(*words, *more, name=str(len(more))), "reward_lexical") for more in ([reward], []))
    assert bigrams != default and 0 < max(bigrams) <= 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [("objective.name=brioo", "Did you mean brio"), ("objective.lexical_reward=absent:f", "No module named 'absent'")],
)
def test_a_wrong_name(go, setting, message):
    with pytest.raises(UserError, match=message):
        go(setting)
