import json

import pytest

from segre_dist import UserError
from segre_dist.config import TrainConfig
from segre_dist.parallel.zero_settings import ZeroFile


@pytest.fixture
def file(tmp_path):
    def file(encoding="utf-8", **fields):
        (tmp_path / "own.json").write_text(json.dumps({"zero_optimization": {"stage": 2}} | fields), encoding)
        return ZeroFile(tmp_path / "own.json")

    return file


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"train_batch_size": 32}, r"train_batch_size=32, and the recipe has train\.batch_size=16"),
        ({"gradient_clipping": 0.5}, r"gradient_clipping=0\.5, and the recipe has train\.max_grad_norm=1\.0"),
        ({"optimizer": {"params": {"lr": 3e-5}}}, r"lr=3e-05, and the recipe has train\.lr=null"),
        ({"optimizer": {"params": {"betas": [0.9, 0.95]}}}, r"\[0\.9, 0\.95\].*\[0\.9, 0\.999\]"),
        ({"optimizer": {"type": "Lamb"}}, '"Lamb", and the recipe has AdamW'),
        ({"scheduler": {"params": {"warmup_max_lr": 1e-4}}}, r"warmup_max_lr=0\.0001, and the recipe has the noam"),
        ({"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 3}, "2 x 3 x 4 = 24.*batch_size=16"),
        ({"zero_optimization": {"stage": 0}}, "must be 1, 2 or 3, not 0"),
    ],
)
def test_a_contradiction_names_both_values(file, fields, message):
    with pytest.raises(UserError, match=message):
        file(**fields).settings(TrainConfig(), 4)


@pytest.mark.parametrize(
    ("fields", "recipe", "wanted"),
    [
        ({"bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"}}, "float16", "float16"),
        ({"fp16": {"enabled": False}}, "auto", "auto"),
        ({"fp16": {"enabled": True}, "bf16": {"enabled": False}}, "auto", "float16"),
        ({"bf16": {"enabled": False}}, "auto", "float32"),
        ({"torch_autocast": {"enabled": True, "dtype": "bfloat16"}}, "auto", "bfloat16"),
        ({"fp16": {"enabled": True}}, "bfloat16", None),
        ({"bf16": {"enabled": False}}, "bfloat16", None),
    ],
)
def test_a_file_may_settle_the_precision_but_not_change_it(file, fields, recipe, wanted):
    if wanted:
        assert file(**fields).precision(recipe) == wanted
    else:
        with pytest.raises(UserError, match=rf"16\.enabled=(true|false), and the recipe has train\.precision={recipe}"):
            file(**fields).precision(recipe)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_auto_takes_the_recipes_and_the_shipped_values(file, encoding):
    zero = {"stage": 3, "reduce_bucket_size": "auto", "sub_group_size": 7}
    own = file(encoding, zero_optimization=zero, gradient_clipping="auto", train_batch_size=16)
    settings = own.settings(TrainConfig(max_grad_norm=0.3), 2)
    assert settings["gradient_clipping"] == 0.3 and "auto" not in json.dumps(settings)
    assert settings["zero_optimization"].items() >= {"reduce_bucket_size": 5e7, "sub_group_size": 7}.items()
