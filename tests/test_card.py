"""The README.md of a kept model."""

import json
import re

from huggingface_hub import ModelCard

from segre_dist import Summarizer


def test_it_has_the_data_settings_scores_and_code_that_runs(go, data, tmp_path):
    held = [f"data.{split}={data}" for split in ("validation", "test")]
    folder = go(*held, "data.lowercase=true", "train.steps=1", "model.lora.rank=2", goal="test")
    card, scores = ModelCard.load(folder / "model" / "README.md"), json.loads((folder / "scores.json").read_text())
    assert card.data.pipeline_tag == "summarization" and str(tmp_path.parent) not in card.content
    assert f"| test | 5 | {scores['rouge1']:.2f} | {scores['rouge2']:.2f} |" in card.text
    for part in ("| validation | 7 |", "13 documents", "objective.name: segre", "second encoder", "Lower-", "adapter/"):
        assert part in card.text
    names = {"document": "a b c"}
    exec(re.search(r"```python\n(.*?)```", card.text, re.S)[1].replace("FOLDER", str(folder / "model")), names)
    assert names["summary"].text == Summarizer.from_pretrained(folder / "model").summarize(["a b c"])[0].text


def test_it_follows_the_model_until_the_user_edits_it(go):
    settings = ["objective.name=mle"]
    card = go(*settings, "train.steps=1") / "model" / "README.md"
    go(*settings, "train.steps=2")
    assert " of 2." in card.read_text()
    card.write_text(edited := card.read_text().replace("## Use", "## Mine"))
    go(*settings, "train.steps=3")
    assert card.read_text() == edited


def test_a_name_stays_text(go, data, tmp_path):
    (train := tmp_path / "<b>[x](y)*.jsonl").write_bytes((data / "train.jsonl").read_bytes())
    card = go(f"data.train={train}", "objective.name=mle", "train.steps=1") / "model" / "README.md"
    assert r"&lt;b&gt;\[x\](y)\*.jsonl" in card.read_text()
