"""LoRA, against PEFT."""

import numpy as np
import pytest
import torch
from peft import AutoPeftModelForSeq2SeqLM, LoraConfig, get_peft_model
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from conftest import CPU, checkpoint_tensors
from runs import assert_same_run, column
from segre_dist import Summarizer, UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.model.lora import frozen, initial_adapters
from segre_dist.model.seq2seq import Encoders, Seq2Seq
from segre_dist.model.spec import Lora
from segre_dist.model.weights import build, reader, skeleton
from tiny import random_rows, read_jsonl
from tiny_families import save_t5

DOCUMENTS = [row["document"] for row in random_rows(4)]
LORA = ["model.lora.rank=2", "model.lora.alpha=6", "model.lora.dropout=0.1"]


@pytest.fixture(scope="module")
def bases(bart, tmp_path_factory):
    return {"bart": bart, "flan": save_t5(tmp_path_factory.mktemp("flan"), flan=True)}


def save_adapter(base, folder, **settings):
    torch.manual_seed(0)
    config = LoraConfig(task_type="SEQ_2_SEQ_LM", r=4, lora_alpha=6, init_lora_weights=False, **settings)
    model = get_peft_model(AutoModelForSeq2SeqLM.from_pretrained(base), config).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("bart", {}),
        ("bart", dict(target_modules="all-linear", use_rslora=True)),
        ("bart", dict(rank_pattern={"v_proj": 2}, alpha_pattern={r"layers\.1\.self_attn\.q_proj": 20})),
        ("flan", dict(target_modules=["k", "o", "wi_1"])),
    ],
)
def test_an_adapter_of_peft_gives_its_text(bases, tmp_path, base, settings):
    model, tokenizer = save_adapter(bases[base], tmp_path, **settings), AutoTokenizer.from_pretrained(bases[base])
    options = dict(num_beams=2, min_length=3, max_length=14, no_repeat_ngram_size=2)
    wanted = [model.generate(**tokenizer(x, return_tensors="pt"), **options)[0, 1:].tolist() for x in DOCUMENTS]
    ours = dict(beams=2, min_length=3, max_length=14, no_repeat_ngram=2)
    for folder in (tmp_path, bases[base]):
        found = Summarizer.from_pretrained(folder, "float32", prefix="none").summarize(DOCUMENTS, **ours)
        assert ([one.versions[0].tokens for one in found] == wanted) == (folder == tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(use_dora=True), "use_dora=true"),
        (dict(bias="all"), 'bias="all"'),
        (dict(modules_to_save=["layernorm_embedding"]), "modules_to_save"),
        (dict(target_modules=["q_proj", "lm_head"]), "a tensor for no linear layer.*lm_head"),
    ],
)
def test_more_than_plain_lora_is_refused_by_name(bart, tmp_path, settings, message):
    save_adapter(bart, tmp_path, **settings)
    with pytest.raises(UserError, match=message):
        Summarizer.from_pretrained(tmp_path)


@pytest.mark.parametrize("base", ["bart", "flan"])
def test_peft_opens_our_adapter_with_the_logits_of_the_merged_model(go, bases, base):
    folder = go(f"model.name={bases[base]}", *LORA, "model.lora.targets=q_proj,v_proj,fc1", "train.lr=0.03") / "model"
    inputs = AutoTokenizer.from_pretrained(folder)(DOCUMENTS[0], text_target=DOCUMENTS[1], return_tensors="pt")
    merged, start = (AutoModelForSeq2SeqLM.from_pretrained(one)(**inputs).logits for one in (folder, bases[base]))
    assert_close(
        AutoPeftModelForSeq2SeqLM.from_pretrained(folder / "adapter")(**inputs).logits, merged, atol=1e-4, rtol=0
    )
    assert (merged - start).abs().max() > 0.1
    adapted, whole = (ModelFolder.open(one).load_weights() for one in (folder / "adapter", folder))
    assert_close(adapted, {name: whole[name] for name in adapted})
    assert all(".lora_" in name for name in checkpoint_tensors(folder.parent) if "final_logits_bias" not in name)


def test_training_follows_peft(go, bart, data):
    """One update of all documents, after which each B holds the sign of its gradient and A has not moved."""
    settings = ["objective.name=mle", "objective.label_smoothing=0", "model.dropout=0", "train.batch_size=13"]
    folder = go(
        *settings,
        "model.lora.rank=2",
        "model.lora.alpha=6",
        "train.steps=1",
        "train.max_grad_norm=0",
        "train.weight_decay=0",
    )
    model = AutoPeftModelForSeq2SeqLM.from_pretrained(folder / "model" / "adapter", is_trainable=True).eval()
    trained = {name: x.detach().clone() for name, x in model.named_parameters() if "lora_B" in name}
    for name in trained:
        model.get_parameter(name).data.zero_()
    rows = read_jsonl(data / "train.jsonl")
    tokenizer = AutoTokenizer.from_pretrained(bart)
    inputs = [tokenizer(row["document"], text_target=row["summary"], return_tensors="pt") for row in rows]
    pairs = [(model(**one).logits[0, 1:], one.labels[0, 1:]) for one in inputs]  # the first token is forced
    torch.nn.functional.cross_entropy(*map(torch.cat, zip(*pairs, strict=True))).backward()
    gradients = torch.cat([model.get_parameter(name).grad.flatten() for name in trained])
    assert column(folder, "grad_norm") == pytest.approx([gradients.norm().item()], rel=1e-4)
    assert torch.cat([x.flatten() for x in trained.values()]).sign().equal(-gradients.sign())


def test_the_second_encoder_and_other_copies_share_the_frozen_weights(bart):
    pretrained = ModelFolder.open(bart).with_spec(revises=True, lora=Lora(2, 2, 0, ("q_proj",)))
    weights = pretrained.load_weights() | initial_adapters(skeleton(Seq2Seq, pretrained.spec), 0)
    model = build(Seq2Seq, pretrained.spec, weights.get, CPU)
    copy = build(Encoders, pretrained.spec, reader(model), CPU)
    assert len({x.layers[1].fc1.weight.data_ptr() for one in (model, copy) for x in (one.encoder, one.reviser)}) == 1
    assert all(x.data_ptr() == frozen(model)[name].data_ptr() for name, x in frozen(copy).items())
    assert copy.encoder.layers[0].self_attn.q_proj.lora_A is not model.encoder.layers[0].self_attn.q_proj.lora_A


@pytest.mark.parametrize(
    "settings",
    [
        "objective.name=brio candidates.refresh_every=1 candidates.momentum=0.5",
        "objective.name=gold_p objective.sync_every=1",
        "objective.name=gold_s",
        "objective.name=slic",
        "objective.name=segre_rank train.activation_checkpointing=true train.precision=bfloat16",
        "objective.name=mle model.pointer=true train.freeze=encoder",
    ],
)
def test_each_objective_trains_adapters(go, settings):
    folder = go(*LORA, *settings.split(), "train.steps=2")
    assert np.isfinite(column(folder, "loss")).all() and min(column(folder, "grad_norm")) > 0


def test_resuming_is_bit_for_bit(go, stop_after):
    stop_after(2, *LORA)
    assert_same_run(go(*LORA), go(*LORA, name="straight"))
