import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence
from torch.testing import assert_close
from transformers import BartConfig, BartForConditionalGeneration

from conftest import CPU
from segre_dist import UserError
from segre_dist.data.tokenizer import Text
from segre_dist.model.backbones import architecture_of
from segre_dist.model.batch import PackedTexts, Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import build, skeleton
from tiny import VOCABULARY, random_sources, save_bart, stock_bart

VARIANTS = [{}, dict(encoder_layers=3, decoder_layers=1, scale_embedding=True, activation_function="relu")]


def load(folder, revises):
    pretrained = ModelFolder.open(folder).with_spec(revises=revises)
    return pretrained, build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()


def padded(texts):
    return pad_sequence([torch.tensor(text).long() for text in texts], batch_first=True, padding_value=1)


def test_bart_large_has_the_published_size():
    config = architecture_of(BartConfig(vocab_size=50264))
    sizes = [
        sum(x.numel() for x in skeleton(Seq2Seq, ModelSpec(config, revises)).parameters()) for revises in (False, True)
    ]
    assert sizes == [406_290_432, 607_850_496]


@pytest.mark.parametrize("changes", VARIANTS)
def test_packed_scores_and_gradients_equal_stock_bart(tmp_path, changes):
    pretrained, model = load(save_bart(tmp_path, **changes), revises=False)
    sources, texts, owners = random_sources(3), random_sources(6, seed=1), [0, 0, 0, 1, 2, 2]
    requests = [
        Request(source, [Text(t) for t, o in zip(texts, owners, strict=True) if o == i])
        for i, source in enumerate(sources)
    ]
    scores = model(ScoreBatch.of(requests, pretrained.special, "draft", CPU))

    stock, inputs, labels = stock_bart(**changes), padded([sources[owner] for owner in owners]), padded(texts)
    logp = stock(inputs, inputs != 1, labels=labels).logits.log_softmax(-1)[labels != 1]
    wanted = logp.gather(1, labels[labels != 1][:, None])[:, 0], logp.mean(1)
    assert_close(scores[:2], wanted, atol=3e-5, rtol=1e-5)

    direction = torch.randn(2, len(logp), generator=torch.manual_seed(0))
    for result in (scores, wanted):
        (torch.stack(result[:2]) * direction).sum().backward()
    for name, parameter in model.named_parameters():
        assert parameter.requires_grad != name.endswith("k_proj.bias")
        if parameter.requires_grad:
            theirs = stock.model.get_parameter("shared.weight" if name == "shared" else name).grad
            assert (parameter.grad - theirs).norm() < 1e-4 * theirs.norm(), name


def test_every_logit_equals_stock_bart(bart):
    """The model returns no logits, so this scores one prefix followed by each token of the vocabulary."""
    pretrained, model = load(bart, revises=False)
    source, prefix = random_sources(2)
    texts = [Text(np.array([*prefix[:-1], token], np.int32)) for token in range(VOCABULARY)]
    found = model(ScoreBatch.of([Request(source, texts)], pretrained.special, "draft", CPU)).logp_N
    logits = stock_bart()(padded([source]), labels=padded([prefix])).logits[0, -1]
    assert_close(found.view(VOCABULARY, -1)[:, -1], logits.log_softmax(0), atol=3e-5, rtol=1e-5)


@pytest.mark.parametrize("changes", VARIANTS)
def test_the_second_encoder_starts_as_the_first(tmp_path, changes):
    _, model = load(save_bart(tmp_path, **changes), revises=True)
    sources, texts = PackedTexts.of(random_sources(2), CPU), PackedTexts.of(random_sources(3, seed=1), CPU)
    second = model.relate(sources, texts, [sum(texts.lengths[:2]), texts.lengths[2]])
    assert_close(second, model.encode(texts), atol=1e-4, rtol=0)
    for index, layer in enumerate(model.reviser.layers):
        donor = model.decoder.layers[index * len(model.decoder.layers) // len(model.encoder.layers)]
        assert layer.encoder_attn.q_proj.weight.equal(donor.encoder_attn.q_proj.weight)
    assert len({x.data_ptr() for x in model.parameters()}) == len(list(model.parameters()))


def test_each_block_runs_once_and_checkpointing_changes_no_gradient(bart):
    pretrained, model = load(bart, revises=True)
    source, draft, *texts = random_sources(5)
    request = Request(source, [Text(texts[0])], draft, [Text(text) for text in texts])
    batch, calls, gradients = ScoreBatch.of([request] * 2, pretrained.special, "source+draft", CPU), [], []
    for block in model.blocks():
        block.register_forward_pre_hook(lambda block, _: calls.append(block))
    for checkpointing in (False, True):
        calls.clear()
        model.train().zero_grad()
        model.checkpoint_activations(checkpointing)
        torch.manual_seed(0)
        model(batch).logp_N.sum().backward()
        assert [calls.count(block) for block in model.blocks()] == [1 + checkpointing] * 6
        gradients.append([x.grad for x in model.parameters() if x.requires_grad])
    assert_close(*gradients, atol=0, rtol=0)


def test_a_saved_folder_loads_here_and_in_stock_bart(bart, tmp_path):
    pretrained, model = load(bart, revises=True)
    pretrained = pretrained.with_spec(revision_memory="draft").with_tokenizer(lowercase=True, max_source_length=50)
    weights = {name: torch.randn_like(x) for name, x in model.state_dict().items()}
    pretrained.save(tmp_path, weights, {"num_beams": 5, "max_length": 21}, revisions=2)

    again = ModelFolder.open(tmp_path)
    assert (again.spec, again.special, again.generation["revisions"]) == (pretrained.spec, pretrained.special, 2)
    assert (again.tokenizer.lowercase, again.tokenizer.max_source_length) == (True, 50)
    assert_close(again.load_weights(), weights, atol=0, rtol=0)
    stock, report = BartForConditionalGeneration.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert stock.lm_head.weight.equal(weights["shared"])
    assert (stock.generation_config.num_beams, stock.generation_config.forced_bos_token_id) == (5, 0)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_an_old_checkpoint_loads(bart, tmp_path):
    """Such as bart-base: no "model." prefix, no output bias, and decoding settings in config.json."""
    folder = shutil.copytree(bart, tmp_path / "old", ignore=shutil.ignore_patterns("*.safetensors", "generation*"))
    torch.save(stock_bart().model.state_dict(), folder / "pytorch_model.bin")
    edit_config(folder, forced_bos_token_id=0, num_beams=7)
    old = ModelFolder.open(folder)
    assert (old.special.forced_first, old.generation["num_beams"]) == (0, 7)
    wanted = ModelFolder.open(bart).load_weights() | {"final_logits_bias": torch.zeros(1, VOCABULARY)}
    assert_close(old.load_weights(), wanted, atol=0, rtol=0)


def drop_a_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.encoder.layers.0.fc1.bias"]
    save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: edit_config(folder, model_type="led"), "is a led model"),
        (lambda folder: edit_config(folder, segre={"version": 99}), "format version 99"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer files"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut short"), "Cannot read the weights"),
        (lambda folder: edit_config(folder, segre={"version": 1, "revises": True, "max_source_length": 9}), "reviser"),
        (drop_a_weight, "lacks 1 of its weights"),
    ],
)
def test_a_folder_that_cannot_work_is_refused(bart, tmp_path, damage, message):
    folder = shutil.copytree(bart, tmp_path / "model")
    damage(folder)
    with pytest.raises(UserError, match=message):
        ModelFolder.open(folder).load_weights()
