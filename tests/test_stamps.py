"""After any one setting or input changes, a rerun gives the files of a fresh run, or refuses and changes nothing."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from runs import stored_files
from segre_dist import UserError
from segre_dist.config import Config, DataConfig
from segre_dist.config.objectives import AnyObjectiveConfig
from segre_dist.config.section import EVERYTHING, Section
from segre_dist.pipeline.run import run
from segre_dist.recipe import load_config
from segre_dist.store.stamp import Stamp
from tiny import random_rows, read_jsonl, save_bart, write_jsonl

RECIPE = """
output_dir: run
model: {name: bart}
data: {train: train.jsonl, validation: validation.jsonl, test: test.jsonl}
candidates: {count: 2}
train: {steps: 1, batch_size: 2, precision: float32}
validation: {step_0_competes: false, revisions: 1}
decode: {max_length: 8, revisions: 1, samples: 2}
"""

# For each setting: another value, and the stamps that have it (candidates, weights, validation, predictions).
SETTINGS = """
output_dir ./run -; engine single -; seed 1 wv;
model.prefix x -; model.source_language de_DE -; model.target_language de_DE -; model.lora.rank 2 w;
model.lora.alpha 3 w; model.lora.dropout 0.1 w; model.lora.targets fc1 w;
model.name other -; model.dropout 0 w; model.revision_memory draft w; model.drafts 2 w; model.pointer true -;
model.scratch.tokens words -; model.scratch.vocabulary 9 -; model.scratch.width 8 -; model.scratch.layers 1 -;
model.scratch.heads 2 -;
data.train other.jsonl -; data.validation other.jsonl -; data.test other.jsonl -; data.holdout.validation 0.3 -;
data.holdout.test 0.3 -; data.holdout.seed 1 -; data.columns.document summary -; data.columns.summary id -;
data.columns.id id -; data.columns.lists sentences -; data.validation_columns.document summary -;
data.validation_columns.summary id -; data.validation_columns.id id -; data.test_columns.document summary -;
data.test_columns.summary id -; data.test_columns.id id -; rouge.tokenizer unicode wvp; rouge.references max vp;
data.config x -; data.limit.train 2 -; data.limit.validation 1 -; data.limit.test 1 -; data.skip_blank true -;
data.overlap drop -; data.lowercase true cwvp; data.max_source_length 100 cwvp; data.truncation head_tail cwvp;
data.max_summary_length 4 cw;
mle.steps 1 -; mle.epochs 1 -; mle.lr 1 -; mle.warmup 5 -; mle.label_smoothing 0.1 -;
candidates.count 3 cw; candidates.method sample cw;
 candidates.groups 1 cw; candidates.diversity_penalty 2 cw; candidates.file train.out w;
candidates.refresh_every 1 cw; candidates.momentum 0.5 cw;
objective.name brio w; objective.nll_weight 2 w; objective.nll_reduction sum w; objective.label_smoothing 0.1 w;
objective.coverage_weight 1 w; objective.er_weight 2 w; objective.scale 2 w; objective.alpha 2 w;
objective.bertscore_model x w; objective.bertscore_layer 1 w; objective.lexical_reward new_tokens w;
objective.semantic_reward bertscore w; objective.semantic_share 0 w; objective.edit_weight 1 w;
objective.agreement_weight 1 w; objective.momentum 0.1 w; objective.draft_rate 1 w; objective.wordnet x w;
objective.rewards os:getenv w; objective.faithfulness_model x w;
objective.revision_pool edits w; objective.quality latent w;
 objective.margin 1 w; objective.slic_loss list w; objective.regularizer nll w;
objective.importance_floor 1 w; objective.reward_floor 1 w; objective.sync_every 1 w;
train.steps 0 -; train.epochs 0 -; train.lr 1 w; train.warmup 5 w; train.batch_size 3 w;
train.micro_batch_tokens 9999 -; train.freeze encoder w; train.weight_decay 1 w; train.max_grad_norm 9 w;
train.optimizer apex -; train.precision bfloat16 p; train.activation_checkpointing true -; train.save_every 1 -;
train.profile 1 -;
validation.size 1 v; validation.every 1 v; validation.patience 1 v; validation.revisions 2 w;
validation.step_0_competes true v;
decode.beams 3 vp; decode.revisions 2 vp; decode.min_length 7 cvp; decode.max_length 6 cvp;
decode.length_penalty -3 cvp; decode.no_repeat_ngram 1 cvp; decode.mbr versions vp; decode.batch_size 32 -;
decode.lengths_from_data true -; decode.reviser generate vp; decode.judge source+draft vp; decode.samples 3 vp;
decode.repetition_penalty 9 cvp; decode.sample true vp; decode.top_k 2 cvp; decode.drop_unsupported true -;
decode.edits_keep_limits true vp;
decode.temperature 2 cvp; decode.top_p 0.5 cvp; decode.epsilon 0 cvp; decode.seed 1 cvp; decode.candidates beams p
"""
TABLE = {key: (value, stamps) for key, value, stamps in map(str.split, SETTINGS.split(";"))}


def test_the_table_has_every_setting_and_its_stamps():
    config = Config(data=DataConfig(train=""), objective=AnyObjectiveConfig())
    found = {key: "".join(x[0] for x in EVERYTHING if key in Stamp.of(config, x).values) for key in Config.settings()}
    assert found == {key: stamps.strip("-") for key, (_, stamps) in TABLE.items()}


def test_a_new_setting_counts_by_default_and_an_older_record_had_its_default():
    class Extra(Section):
        knob: int = 0

    class Later(Config):
        extra: Extra = Extra()

    old, same, other = Config(data={"train": ""}), *(Later(data={"train": ""}, extra={"knob": x}) for x in (0, 1))
    for result in EVERYTHING:
        stored, unchanged, changed = (Stamp.of(config, result) for config in (old, same, other))
        assert not unchanged.differences(stored.values) and unchanged.short_hash() == stored.short_hash()
        assert changed.differences(stored.values) == ["extra.knob was 0 and is now 1"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for seed, name in enumerate(["bart", "other"]):
        save_bart(folder / name, seed=seed)
    for seed, (name, count) in enumerate({"train": 4, "validation": 2, "test": 2, "other": 3}.items()):
        rows = random_rows(count, seed)
        rows[0]["document"] += " beyond the cut" * 9
        write_jsonl(folder / f"{name}.jsonl", rows)
    (folder / "train.source").write_text("".join(row["document"] + "\n" for row in read_jsonl(folder / "train.jsonl")))
    (folder / "train.out").write_text("a b\nc d\n" * 4)
    (folder / "recipe.yaml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run(load_config("recipe.yaml"), "test")
    return folder


@pytest.fixture
def check(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "copy"))

    def files(folder):
        return {str(path.relative_to(folder)): path.read_bytes() for path in stored_files(Path(folder))}

    def check(*settings, only_decoding=False):
        """What only changes decoding leaves training as it was, so the fresh run then starts from the same model."""
        before = files("run")
        try:
            run(load_config("recipe.yaml", settings), "test")
        except UserError as refusal:
            assert files("run") == before and "\n" not in str(refusal)
            return "refused"
        if only_decoding:
            shutil.copytree(finished / "run", "fresh", ignore=shutil.ignore_patterns("predictions.*", "scores.json"))
        run(load_config("recipe.yaml", [*settings, "output_dir=fresh"]), "test")
        found, wanted = files("run"), files("fresh")
        results = ("model/", "candidates/shard", "predictions", "scores", "report/scores", "report/documents")
        for name in {name for name in [*found, *wanted] if name.startswith(results) and not name.endswith(".old")}:
            assert found[name] == wanted[name], name
        return "kept" if found["scores.json"] == before["scores.json"] else "redone"

    return check


@pytest.mark.parametrize("key", TABLE)
def test_each_setting(check, key):
    (value, stamps), needed = TABLE[key], ["decode.beams=1"] * (key == "decode.sample")
    if needed:
        run(load_config("recipe.yaml", needed), "test")
    outcome = check(*needed, f"{key}={value}", only_decoding=key.startswith("decode.") or key == "train.precision")
    # Validation has chosen the model by its ROUGE, so that cannot change.
    if (stamps in ("p", "vp", "cvp") and key != "rouge.references") or key in ("data.test", "data.limit.test"):
        assert outcome == "redone"
    elif stamps != "-" and key in load_config("recipe.yaml").flat() and key != "objective.semantic_reward":
        assert outcome == "refused"


def edit_json(path, change):
    content = json.loads(Path(path).read_text())
    change(content)
    Path(path).write_text(json.dumps(content))


def edit_row(name, field):
    rows = read_jsonl(Path(name))
    rows[0][field] += " h"
    write_jsonl(Path(name), rows)


def swap_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["X"], vocabulary["Y"] = vocabulary["Y"], vocabulary["X"]


def edit_weight(path):
    weights = load_file(path)
    save_file(weights | {"final_logits_bias": weights["final_logits_bias"] + 1e-3}, path, {"format": "pt"})


INPUTS = {
    **{
        f"{split} {field}": (lambda split=split, field=field: edit_row(f"{split}.jsonl", field), wanted)
        for split, wanted in {"train": "refused", "validation": "refused", "test": "redone"}.items()
        for field in ("id", "document", "summary")
    },
    "weights": (lambda: edit_weight("bart/model.safetensors"), "refused"),
    "activation": (lambda: edit_json("bart/config.json", lambda x: x.update(activation_function="relu")), "refused"),
    "vocabulary": (lambda: edit_json("bart/tokenizer.json", swap_tokens), "refused"),
    "first token": (
        lambda: edit_json("bart/generation_config.json", lambda x: x.pop("forced_bos_token_id")),
        "refused",
    ),
    "kept weights": (lambda: edit_weight("run/model/model.safetensors"), "refused"),
    "kept model": (lambda: shutil.rmtree("run/model"), "refused"),
    "lost row": (lambda: write_jsonl(path := Path("run/predictions.jsonl"), read_jsonl(path)[:1]), "kept"),
    "edited prediction": (lambda: edit_row("run/predictions.jsonl", "prediction"), "kept"),
    "saved again": (lambda: Path("train.jsonl").write_text("\ufeff" + Path("train.jsonl").read_text()), "kept"),
}


@pytest.mark.parametrize("name", INPUTS)
def test_each_input(check, name):
    """The first document's end lies beyond the cut."""
    change, wanted = INPUTS[name]
    change()
    assert check() == wanted


@pytest.mark.usefixtures("check")
def test_imported_candidates_depend_on_their_file_and_on_the_length_limit():
    imported = ["candidates.file=train.out", "output_dir=imported"]
    run(load_config("recipe.yaml", imported), "candidates")
    with pytest.raises(UserError, match=r"stale: data\.max_summary_length was 256 and is now 3"):
        run(load_config("recipe.yaml", [*imported, "data.max_summary_length=3"]), "train")
    run(load_config("recipe.yaml", [*imported, "decode.max_length=7"]), "train")
    Path("train.out").write_text("a b\nc e\n" * 4)
    with pytest.raises(UserError, match="the imported files' hash"):
        run(load_config("recipe.yaml", [*imported, "decode.max_length=7"]), "train")
    with pytest.raises(UserError, match=r"at most 2 candidates for a document, and candidates\.count is 16"):
        run(load_config("recipe.yaml", [*imported, "output_dir=many", "candidates.count=16"]), "train")


def test_a_users_code_counts_but_its_comments_do_not(go, tmp_path, monkeypatch):
    (path := tmp_path / "my_reward.py").write_text("from segre_dist.objectives.rewards import rouge1 as reward\n")
    monkeypatch.syspath_prepend(tmp_path)
    go(setting := "objective.lexical_reward=my_reward:reward", "train.steps=1")
    path.write_text("# A comment.\n" + path.read_text())
    go(setting, "train.steps=2")
    path.write_text(path.read_text().replace("rouge1", "new_tokens"))
    with pytest.raises(UserError, match="the code of my_reward"):
        go(setting)


def test_the_test_set_ignores_the_search_that_an_mle_model_was_saved_with(go, data):
    settings = ["mle.steps=1", "train.steps=0", f"data.test={data}", "objective.name=mle"]
    go(*settings, "decode.beams=3", goal="test")
    assert json.loads((go(*settings, goal="test") / "scores.json").read_text())["stamp"]["decode.beams"] == 2
