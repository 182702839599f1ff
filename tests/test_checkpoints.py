"""A checkpoint gives the text of `transformers`, or is refused by name."""

import json
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from segre_dist import Summarizer, UserError
from segre_dist.model.folder import ModelFolder
from tiny import VOCABULARY, random_rows

DOCUMENTS = [f"<speaker> {row['document']} <turn> a" for row in random_rows(4)]


@pytest.fixture
def folder(bart, tmp_path):
    return shutil.copytree(bart, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def add_tensors(folder, tensors, file="model.safetensors"):
    weights = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()} | tensors
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / file, {"format": "pt"}) if "safe" in file else torch.save(weights, folder / file)


def add_tokens(folder, resize=True):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer.add_tokens(["<speaker>"], special_tokens=True)
    tokenizer.add_tokens(["<turn>"])
    tokenizer.save_pretrained(folder)
    if resize:
        torch.manual_seed(0)
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
        model.save_pretrained(folder)


def in_config_only(folder, **settings):
    (folder / "generation_config.json").unlink()
    edit(folder / "config.json", max_length=12, num_beams=3, **settings)


def generation(**settings):
    return lambda folder: edit(folder / "generation_config.json", **settings)


@pytest.mark.parametrize(
    "change",
    [
        add_tokens,
        lambda folder: in_config_only(folder, force_bos_token_to_be_generated=True),
        lambda folder: in_config_only(folder, repetition_penalty=3.0, forced_bos_token_id=9),
        lambda folder: add_tensors(folder, {"model.encoder.version": torch.ones(1)}, "pytorch_model.bin"),
        generation(repetition_penalty=2.5, num_beams=1),
        generation(suppress_tokens=[*range(5, 200)], begin_suppress_tokens=[*range(200, 240)]),
        generation(bad_words_ids=[[x] for x in range(5, 100)] + [[0, x] for x in range(100, 250)]),
        generation(do_sample=True, num_beams=1, top_k=1),
    ],
)
def test_it_gives_the_text_of_transformers(bart, folder, change):
    change(folder)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    wanted = [model.generate(**tokenizer(document, return_tensors="pt"))[0, 1:].tolist() for document in DOCUMENTS]
    found = Summarizer.from_pretrained(folder, "float32").summarize(DOCUMENTS)
    assert [one.versions[0].tokens for one in found] == wanted


def test_a_checkpoint_that_samples_has_the_distribution_of_transformers(folder):
    generation(do_sample=True, num_beams=1, top_k=6, top_p=0.8, temperature=0.7, repetition_penalty=1.5)(folder)
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForSeq2SeqLM.from_pretrained(folder)
    inputs = tokenizer(DOCUMENTS[0], return_tensors="pt")
    wanted_V = model.generate(**inputs, output_scores=True, return_dict_in_generate=True).scores[1][0].softmax(0)
    summarizer = Summarizer.from_pretrained(folder, "float32")
    [found] = summarizer.summarize(DOCUMENTS[:1], candidates="samples", samples=1000, max_length=4)
    shares = {token: count / 1000 for token, count in Counter(one.tokens[1] for one in found.candidates).items()}
    assert shares == pytest.approx({token: p for token, p in enumerate(wanted_V.tolist()) if p}, abs=0.05)
    assert len({summarizer.summarize(DOCUMENTS[:1], seed=seed)[0].text for seed in (0, 0, 1)}) == 2


def test_tokens_beyond_the_table_are_text(bart, folder):
    add_tokens(folder, resize=False)
    found, wanted = (ModelFolder.open(one).tokenizer.encode(DOCUMENTS, 128) for one in (folder, bart))
    assert [x.tokens.tolist() for x in found] == [x.tokens.tolist() for x in wanted]


def test_a_reference_never_starts_with_the_end_token(folder):
    edit(folder / "config.json", bos_token_id=2)
    generation(bos_token_id=2, forced_bos_token_id=None)(folder)
    [found] = ModelFolder.open(folder).tokenizer.encode_summaries(["a b"], 9)
    assert found.tokens.tolist() == AutoTokenizer.from_pretrained(folder)(text_target="a b").input_ids


TABLE = torch.ones(VOCABULARY, 32)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda folder: add_tensors(folder, {"lm_head.weight": TABLE}), "lm_head.weight apart from"),
        (lambda folder: add_tensors(folder, {"lm_head.weight": TABLE}, "pytorch_model.bin"), "lm_head.weight apart"),
        (lambda folder: add_tensors(folder, {"model.decoder.embed_tokens.weight": TABLE}), "embed_tokens.weight apart"),
        (lambda folder: add_tensors(folder, {"gate.weight": TABLE}), "does not use, such as gate.weight"),
        (lambda folder: add_tensors(folder, {"gate.weight": TABLE}, "pytorch_model.bin"), "such as gate.weight"),
        (lambda folder: edit(folder / "config.json", decoder_layers=1), "does not use, such as model.decoder.layers.1"),
        (lambda folder: edit(folder / "config.json", decoder_ffn_dim=8), "in the shape"),
        (lambda folder: edit(folder / "config.json", auto_map={"AutoModelForSeq2SeqLM": "own.Bart"}), "own.Bart"),
        (lambda folder: (folder / "generation_config.json").write_text("{"), "generation_config.json is not valid"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "Cannot read the tokenizer"),
        (generation(sequence_bias=[[[5], 2.0]]), "sequence_bias"),
        (generation(do_sample=True, num_beams=1, typical_p=0.5), "typical_p"),
        (generation(do_sample=True), "--beams 1 or --no-sample"),
        (generation(suppress_tokens=[5, 9999]), "suppress_tokens has 9999"),
        (generation(forced_bos_token_id=9999), "forced_bos_token_id has 9999"),
        (generation(num_beams="four"), "num_beams"),
        (generation(eos_token_id=[2, 5]), "only a single token"),
    ],
)
def test_or_it_is_refused_by_name(folder, change, message):
    change(folder)
    with pytest.raises(UserError, match=message):
        Summarizer.from_pretrained(folder, "float32").summarize(DOCUMENTS)
