"""The reward variants, and the notes that let the unchanging ones be computed once."""

from pathlib import Path

import datasets
import numpy as np
import pytest
import torch

from conftest import CPU
from runs import column
from segre_dist import UserError
from segre_dist.config import ScratchConfig
from segre_dist.config.objectives import objective_config
from segre_dist.data.tokenizer import Text
from segre_dist.metrics.bertscore import BertScore
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.scratch import save_random_model
from segre_dist.model.seq2seq import TokenScores
from segre_dist.objectives import SegreObjective
from segre_dist.objectives.base import Example, Sample
from segre_dist.objectives.notes import Latent, RougeHarmonic, RougeMean
from segre_dist.objectives.synonyms import Synonyms
from tiny import read_jsonl, stock_bart
from tiny_encoders import save_encoder

WORDNET = Path("/usr/share/wordnet")
needs_wordnet = pytest.mark.skipif(not WORDNET.exists(), reason="install Debian's wordnet-base")


def text(*body):
    return Text(np.array([0, *body, 2], np.int32))


@pytest.mark.parametrize(
    ("lexical", "semantic", "draft_rate", "wanted"),
    [
        ("new_tokens", "bertscore", 0, (1 / 4, 0.25)),  # SeGRe-B: it adds 12, of four reference tokens
        ("rouge1", "bertscore", 0, (4 / 8 - 4 / 6, 0.25)),  # SeGRe-S: two hits in four tokens, against two in two
        ("rouge1", "bertscore", 1, (4 / 8, 0.75)),  # as a draft it gains all that it has
        ("synonyms", "encoders", 0, (2 / 4, None)),  # 12, and the synonym 20
    ],
)
def test_each_variant_worked_by_hand(bart, lexical, semantic, draft_rate, wanted):
    share = 0.5 * (semantic == "bertscore")
    settings = dict(lexical_reward=lexical, semantic_reward=semantic, semantic_share=share, draft_rate=draft_rate)
    pretrained = ModelFolder.open(bart)
    objective = SegreObjective(objective_config(**settings), pretrained, None, CPU)
    assert not objective.side_models
    notes = {"bertscore": np.float32([0.75, 0.5]), "synonyms": np.float32([20, 21])}
    draft = None if draft_rate else text(10, 11)
    example = Example(text(5).tokens, text(10, 11, 12, 13), [text(10, 12, 20, 30)], draft, notes)
    requests = [objective.request(example, np.random.default_rng(0))]
    batch = ScoreBatch.of(requests, pretrained.special, "draft", CPU)
    sums = objective.sums(requests, batch, TokenScores(*torch.zeros(2, len(batch.targets_N))))
    assert (sums["reward_lexical"], sums.get("reward_semantic")) == pytest.approx(wanted)
    assert -sums["loss_er"] == pytest.approx((1 - share) * wanted[0] + share * (wanted[1] or 0))


def test_rouge_qualities_worked_by_hand(bart):
    samples = [Sample(None, "the cat sat down", ["the cat ran", "", "the cat sat down"])]
    mean, harmonic = (kind(objective_config(), None, CPU)(samples)[0] for kind in (RougeMean, RougeHarmonic))
    assert mean == pytest.approx([(4 / 7 + 2 / 5 + 4 / 7) / 3, 0, 1], abs=1e-4)
    assert harmonic == pytest.approx([2 / (7 / 4 + 5 / 2), 0, 1], abs=1e-4)


def test_latent_similarity_is_that_of_stock_decoder_states(bart):
    example = Example(text(5, 6, 7).tokens, text(10, 11, 12), [text(10, 11, 12), text(30)])
    [found] = Latent(objective_config(), ModelFolder.open(bart), CPU)([Sample(example, "", [])])
    source = torch.tensor([example.source.tolist()])
    reference, candidate = (
        stock_bart().model(source, decoder_input_ids=torch.tensor([inputs])).last_hidden_state[0]
        for inputs in ([2, 0, 10, 11, 12], [2, 0, 30])
    )
    cosines = torch.cosine_similarity(candidate[:, None], reference[None], dim=2)
    precision, recall = cosines.amax(1).mean().item(), cosines.amax(0).mean().item()
    assert found == pytest.approx([1, 2 * precision * recall / (precision + recall)], abs=1e-5)


@needs_wordnet
def test_synonyms_are_single_known_tokens(tmp_path):
    words = "automobile purchase inch banana cable_car cable car"
    save_random_model(tmp_path, ScratchConfig(tokens="words", width=8, layers=1, heads=1), [words], seed=0)
    pretrained = ModelFolder.open(tmp_path)
    [ids] = Synonyms(objective_config(wordnet=str(WORDNET)), pretrained, CPU)([Sample(None, "Bought in cars", [])])
    assert pretrained.tokenizer.decode(ids.astype(np.int32)) == "automobile purchase cable_car car"


@needs_wordnet
def test_synonyms_train_and_a_missing_wordnet_is_found_first(go, tmp_path):
    assert len(column(go("objective.lexical_reward=synonyms", f"objective.wordnet={WORDNET}"), "reward_lexical")) == 5
    with pytest.raises(UserError, match="no WordNet in"):
        go("objective.lexical_reward=synonyms", f"objective.wordnet={tmp_path}", name="other")
    assert not (tmp_path / "other").exists()


@pytest.mark.parametrize("lexical", ["new_tokens", "rouge1"])
def test_bertscore_trains_and_is_computed_once(go, data, tmp_path, monkeypatch, lexical):
    scorer = save_encoder(tmp_path / "roberta", "roberta")
    settings = ["objective.semantic_reward=bertscore", f"objective.bertscore_model={scorer}"]
    settings += ["objective.bertscore_layer=2", f"objective.lexical_reward={lexical}"]
    folder = go(*settings, "train.steps=2")
    [pool], [notes] = (
        [datasets.Dataset.from_file(str(path)) for path in folder.glob(f"candidates/{place}shard-*")]
        for place in ("", "notes/*/")
    )
    pairs = [(text, read_jsonl(data / "train.jsonl")[3]["summary"]) for text in pool[3]["text"]]
    assert notes[3]["values"] == pytest.approx([one.f1 for one in BertScore(str(scorer), 2).score(pairs)], abs=1e-5)
    monkeypatch.setattr(BertScore, "stream", None)
    rewards = column(go(*settings), "reward_semantic")
    assert len(rewards) == 5 and all(rewards)
