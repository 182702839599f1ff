"""What the command line says when it cannot go on: a line or two, and no traceback."""

import sys

import pytest
import torch

from segre_dist.cli import main
from segre_dist.errors import OutOfMemory, memory_advice
from segre_dist.objectives.mle import Mle


class Greedy(Mle):
    def sums(self, *arguments):
        return torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train {recipe} objective.name=test_mistakes:Greedy", "Out of memory. Lower train.micro_batch_tokens"),
        ("train {recipe} data.train={recipe}", "no field 'summary'"),
        ("train {recipe} model.name={folder}", "is not a model folder"),
        ("train {recipe} output_dir={recipe}", "recipe.yaml"),
        ("train {recipe} candidates.file=absent.out", "there is no file absent.out"),
        ("train {recipe} data.holdout.test=0.5 data.holdout.validation=0.5", "leave nothing to train on"),
        ("summarize {bart} absent.txt", "there is no file or folder absent.txt"),
        ("summarize {bart} {bart}/model.safetensors", "model.safetensors:1: the text is not UTF-8"),
        ("summarize {bart} {recipe} --beams 0", "beams=0 is not valid"),
        ("summarize {bart} {recipe} --output {recipe}/out.jsonl", "recipe.yaml"),
        ("evaluate {recipe}", "recipe.yaml:1: not valid JSON"),
        ("report {folder}", "metrics.jsonl"),
    ],
)
def test_a_mistake_is_one_line(monkeypatch, tmp_path, recipe, bart, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["segre", *arguments.format(recipe=recipe, bart=bart, folder=tmp_path).split()])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code.startswith("Error: ") and message in ended.value.code and "\n" not in ended.value.code


def test_the_nearest_advice_holds_and_other_errors_pass():
    with pytest.raises(OutOfMemory, match="Inner"), memory_advice("Outer"), memory_advice("Inner"):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
    with pytest.raises(RuntimeError, match="must match"), memory_advice("Lower it."):
        torch.ones(2) + torch.ones(3)
