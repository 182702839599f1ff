"""A tiny random PEGASUS against `transformers`."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import GenerationConfig, PegasusConfig, PegasusForConditionalGeneration, PegasusTokenizer

from conftest import CPU
from runs import column
from segre_dist import Summarizer, UserError
from segre_dist.model.batch import PackedTexts, Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from tiny import random_rows

DOCUMENTS = [row["document"] for row in random_rows(6)]


@pytest.fixture(scope="module")
def pegasus(tmp_path_factory):
    """Like the published ones, its file holds no position tables."""
    folder = tmp_path_factory.mktemp("pegasus")
    pieces = ["<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk>", "\u2581"]
    pieces += [f"{space}{letter}" for space in ("", "\u2581") for letter in "abcdefgh"]
    tokenizer = PegasusTokenizer(vocab=[(piece, 0.0 if "<" in piece else -1.0) for piece in pieces], offset=2)
    tokenizer.save_pretrained(folder)
    shape = dict(d_model=32, encoder_layers=2, decoder_layers=3, encoder_ffn_dim=48, decoder_ffn_dim=56, init_std=0.3)
    shape |= dict(encoder_attention_heads=4, decoder_attention_heads=2, max_position_embeddings=96)
    torch.manual_seed(0)
    model = PegasusForConditionalGeneration(
        PegasusConfig(
            vocab_size=len(tokenizer), scale_embedding=True, activation_function="relu", bos_token_id=0, **shape
        )
    )
    with torch.no_grad():
        for parameter in (x for x in model.parameters() if x.dim() == 1):
            parameter += 0.2 * torch.randn_like(parameter)
        model.final_logits_bias[0, :6] = torch.tensor([-9.0, 0.5, -9, -9, -9, -9])
        model.final_logits_bias[0, 22:] = -9
    special = dict(decoder_start_token_id=0, bos_token_id=0, pad_token_id=0, eos_token_id=1, forced_eos_token_id=1)
    model.generation_config = GenerationConfig(num_beams=4, max_length=14, length_penalty=0.6, **special)
    model.save_pretrained(folder)
    weights = {name: x for name, x in load_file(folder / "model.safetensors").items() if "embed_positions" not in name}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder, model.eval(), tokenizer


def test_log_probabilities_and_gradients(pegasus):
    folder, stock, tokenizer = pegasus
    pretrained = ModelFolder.open(folder)
    source, target = pretrained.tokenizer.encode(DOCUMENTS[:2], 96)
    assert [source.tokens.tolist(), target.tokens.tolist()] == tokenizer(DOCUMENTS[:2]).input_ids
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()
    request = Request(source.tokens, [target], distribution=True)
    found = model(ScoreBatch.of([request], pretrained.special, "draft", CPU))
    wanted = stock(torch.tensor([source.tokens.tolist()]), labels=torch.tensor([target.tokens.tolist()]))
    assert_close(found.logp_RV, wanted.logits[0].log_softmax(1), atol=1e-5, rtol=1e-5)
    (wanted.loss - found.logp_N.mean()).backward()
    theirs = {name.replace("shared.weight", "shared"): x.grad for name, x in stock.model.named_parameters()}
    ours = {name: x.grad for name, x in model.named_parameters() if x.requires_grad}
    assert_close(ours, {name: theirs[name] for name in ours}, atol=1e-5, rtol=1e-4)
    assert not any("embed_positions" in name for name in ours)


@pytest.mark.parametrize(
    "options", [dict(num_beams=1), dict(), dict(num_beams=5, min_length=6, no_repeat_ngram_size=2)]
)
def test_search(pegasus, options):
    folder, stock, tokenizer = pegasus
    names = dict(num_beams="beams", min_length="min_length", no_repeat_ngram_size="no_repeat_ngram")
    found = Summarizer.from_pretrained(folder, "float32").summarize(
        DOCUMENTS, **{names[k]: x for k, x in options.items()}
    )
    for document, summary in zip(DOCUMENTS, found, strict=True):
        [wanted] = stock.generate(**tokenizer(document, return_tensors="pt"), **options)
        assert summary.versions[0].tokens == wanted[1:].tolist()
        assert summary.text == tokenizer.decode(wanted, skip_special_tokens=True)
    assert len({one.text for one in found}) > 1


def test_the_second_encoder_starts_as_the_first(pegasus):
    pretrained = ModelFolder.open(pegasus[0]).with_spec(revises=True)
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()
    source, text = (PackedTexts.of([np.arange(4, end)], CPU) for end in (20, 11))
    assert_close(model.relate(source, text, text.lengths), model.encode(text), atol=1e-5, rtol=0)


def test_a_trained_one_loads_in_transformers(go, pegasus):
    folder = go(f"model.name={pegasus[0]}")
    stock = PegasusForConditionalGeneration.from_pretrained(folder / "model")
    [wanted] = stock.generate(**pegasus[2](DOCUMENTS[0], return_tensors="pt"))
    [found] = Summarizer.from_pretrained(folder / "model", "float32").summarize(DOCUMENTS[:1])
    assert found.versions[0].tokens == wanted[1:].tolist() and len(found.versions) > 1
    assert len(column(folder, "loss_er")) == 5 and not stock.lm_head.weight.equal(pegasus[1].lm_head.weight)


def test_another_architecture_is_refused_by_name(pegasus, tmp_path):
    config = shutil.copytree(pegasus[0], tmp_path / "other") / "config.json"
    config.write_text(config.read_text().replace('"pegasus"', '"marian"'))
    with pytest.raises(UserError, match="is a marian model, and only these are supported: BART, mBART, PEGASUS, T5"):
        Summarizer.from_pretrained(config.parent)
