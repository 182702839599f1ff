import json

import numpy as np
import pytest
from torch.testing import assert_close

from conftest import CPU, checkpoint_tensors
from runs import assert_same_run, column
from segre_dist.config import CandidatesConfig, DecodeOptions
from segre_dist.decode.encoded import EncodedBatch
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.train.sampler import Sampler
from tiny import read_jsonl

MOCA = ["objective.name=brio", "candidates.refresh_every=3", "candidates.momentum=0.5"]


@pytest.mark.parametrize("settings", [MOCA, ["candidates.refresh_every=3"], ["objective.name=gold_p"]])
def test_resuming_between_two_refreshes_is_bit_for_bit(go, settings):
    settings = [*settings, "objective.sync_every=3"]
    go(*settings, "train.steps=4")
    assert_same_run(go(*settings, "train.steps=7"), folder := go(*settings, "train.steps=7", name="straight"))
    assert not (folder / "candidates").exists()


def test_the_first_pools_are_the_stored_ones_and_later_ones_follow_the_model(go):
    settings = ["objective.name=brio", "model.dropout=0", "train.lr=0.05"]
    stored, online = (column(go(*settings, *more, name=str(len(more))), "loss") for more in ([], MOCA))
    assert online[:3] == pytest.approx(stored[:3], rel=1e-5) and online[3] != pytest.approx(stored[3], rel=1e-3)


def test_the_writer_is_a_moving_average(go, bart):
    stored = checkpoint_tensors(go(*MOCA, "train.steps=1"))
    wanted = (ModelFolder.open(bart).load_weights()["shared"] + stored["weight/shared"]) / 2
    assert_close(stored["side/writer.shared"], wanted, atol=1e-7, rtol=0)
    assert not any("reviser" in name for name in stored)


def test_segres_candidates_are_the_trained_models_revisions_of_one_of_its_drafts(go, data):
    settings = ["candidates.refresh_every=2", "objective.draft_rate=0.5", "train.lr=0.05", "train.batch_size=6"]
    writer = ModelFolder.open(go(*settings, "train.steps=2", name="writer") / "model")
    [path] = go(*settings, "train.steps=3").glob("checkpoints/*/state.json")
    [rows] = json.loads(path.read_text())["online"]  # of step 4, written after step 2
    frozen, documents = InferenceModel.load(writer, "float32", CPU), read_jsonl(data / "train.jsonl")
    search = Search.of(writer, DecodeOptions()).for_candidates(CandidatesConfig(count=3))
    for (index, _), row in zip(Sampler(13, 6, 0).batch(4), rows, strict=True):
        texts = [list(map(int, tokens.split())) for tokens, _ in row["texts"]]
        encoded = EncodedBatch(frozen, [writer.tokenizer.encode([documents[index]["document"]], 128)[0].tokens], search)
        wanted = [one.text.tokens.tolist() for one in encoded.search([0])[0]]
        if len(texts) == 4:
            assert texts[3] in wanted
            encoded.read([0], [np.array(texts[3])])
            wanted = [one.text.tokens.tolist() for one in encoded.search([0])[0]]
        assert texts[:3] == wanted
    assert {len(row["texts"]) for row in rows} == {3, 4}
