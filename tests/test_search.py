import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from conftest import CPU, FIXTURES
from literal import LiteralModel
from runs import versions_of
from segre_dist import UserError
from segre_dist.config import DecodeOptions
from segre_dist.decode import encoded
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from tiny import POSITIONS, random_sources, save_bart, stock_bart


def freeze(pretrained, weights=None, dtype=torch.float32):
    return InferenceModel(pretrained, (weights or pretrained.load_weights()).get, CPU, dtype)


@pytest.fixture(scope="module")
def frozen(bart):
    return freeze(ModelFolder.open(bart))


def tokens_of(hypotheses):
    return [hypothesis.text.tokens.tolist() for hypothesis in hypotheses]


def up_to_end(sequence):
    tokens = sequence.tolist()[1:]
    return tokens[: tokens.index(2) + 1] if 2 in tokens else tokens


@pytest.mark.filterwarnings("ignore:Unfeasible length constraints")
@settings(max_examples=120)
@given(
    st.builds(
        Search,
        beams=st.sampled_from([1, 2, 3, 4, 16]),
        min_length=st.integers(0, 12),
        max_length=st.integers(4, 45),
        length_penalty=st.sampled_from([-0.5, 0.0, 0.6, 1.0, 2.0]),
        no_repeat_ngram=st.sampled_from([0, 1, 2, 3]),
        early_stopping=st.sampled_from([True, False, "never"]),
        repetition_penalty=st.sampled_from([1.0, 1.0, 0.8, 2.5]),
        bad_words=st.sampled_from([(), ((2,), (0, 77)), tuple((x, y) for x in range(4, 260, 9) for y in range(4, 99))]),
        suppressed=st.sampled_from([(), tuple(range(5, 260, 2))]),
        suppressed_first=st.sampled_from([(), tuple(range(1, 200))]),
    ),
    st.sampled_from([0, None]),
    st.sampled_from([2, None]),
    st.integers(0, 1000),
)
def test_search_equals_transformers(bart, search, forced_first, forced_last, seed):
    """In float64, since among so many searches some beams tie within float32's rounding, which varies by processor."""
    forced = {"forced_bos_token_id": forced_first, "forced_eos_token_id": forced_last}
    stock, sources = stock_bart(generation=forced).double(), random_sources(3, seed)
    pretrained = ModelFolder.open(bart)
    pretrained = pretrained.with_tokenizer(
        special=replace(pretrained.special, forced_first=forced_first, forced_last=forced_last)
    )
    for source, found in zip(
        sources, draft_candidates(freeze(pretrained, dtype=torch.float64), sources, search), strict=True
    ):
        wanted = stock.generate(
            torch.tensor(source).long()[None],
            **search.generation_config(),
            num_return_sequences=search.beams,
            return_dict_in_generate=True,
            output_scores=True,
        )
        assert tokens_of(found) == [up_to_end(sequence) for sequence in wanted.sequences]
        if search.beams > 1:
            assert [one.score for one in found] == pytest.approx(wanted.sequences_scores.tolist(), rel=1e-4)


@pytest.mark.parametrize("case", json.loads((FIXTURES / "group_beam_search.json").read_text()))
def test_diverse_search_equals_transformers_4(frozen, case):
    stored = dict(case["settings"])
    search = Search(
        stored.pop("num_beams"), groups=stored.pop("num_beam_groups"), max_length=16, no_repeat_ngram=3, **stored
    )
    for found, wanted in zip(draft_candidates(frozen, random_sources(4), search), case["documents"], strict=True):
        assert tokens_of(found) == wanted["tokens"]
        assert [one.score for one in found] == pytest.approx(wanted["scores"], abs=1e-4)


def test_each_group_has_its_own_pool(frozen):
    search = Search(2, 6, 12, groups=2, diversity_penalty=1000.0)
    for first, second in map(tokens_of, draft_candidates(frozen, random_sources(5), search)):
        assert first[0] == second[0] == 0
        assert first[1] != second[1]


@pytest.mark.parametrize("search", [Search(5, 3, 30, 2.0, 3), Search(6, 3, 30, groups=3, diversity_penalty=1.0)])
def test_batch_and_order_change_nothing(frozen, search):
    sources = random_sources(11)
    alone = [
        tokens_of(versions)
        for versions in versions_of(frozen, sources, replace(replace(search, batch_size=1), revisions=2))
    ]
    assert len({len(versions[0]) for versions in alone}) > 2, "documents should leave the batch at different steps"
    for size in (3, 11):
        order = np.random.default_rng(size).permutation(11)
        found = versions_of(
            frozen, [sources[index] for index in order], replace(replace(search, batch_size=size), revisions=2)
        )
        assert list(map(tokens_of, found)) == [alone[index] for index in order]


@pytest.mark.parametrize("memory", ["draft", "source+draft"])
@pytest.mark.parametrize("search", [Search(3, 0, 7, 1.0, 3), Search(6, 3, 20, groups=3, diversity_penalty=1.0)])
def test_the_caches_of_a_gpu_change_nothing(bart, monkeypatch, search, memory):
    """Here on the reference kernels, which are quick enough for documents to leave at many steps and revisions."""
    model = freeze(ModelFolder.open(bart).with_spec(revises=True, revision_memory=memory))
    sources = random_sources(12)
    wanted = list(versions_of(model, sources, replace(search, revisions=4)))
    assert len({len(versions) for versions in wanted}) > 1
    monkeypatch.setattr(encoded, "uses_triton", lambda *_: True)
    monkeypatch.setattr(encoded, "ShrinkingStepper", None)
    for found, versions in zip(versions_of(model, sources, replace(search, revisions=4)), wanted, strict=True):
        assert tokens_of(found) == tokens_of(versions)
        assert [one.score for one in found] == pytest.approx([one.score for one in versions], abs=1e-4)


@pytest.mark.parametrize("groups", [1, 2])
def test_stored_logprobs_equal_a_teacher_forced_rescoring(frozen, groups):
    pretrained, sources = frozen.pretrained, random_sources(4)
    model = build(Seq2Seq, pretrained.spec, pretrained.load_weights().pop, CPU).eval()
    search = Search(4, 3, 14, no_repeat_ngram=2, groups=groups, diversity_penalty=0.7)
    pools = list(draft_candidates(frozen, sources, search))
    assert {one.text.cut for pool in pools for one in pool} == {True, False}
    requests = [Request(source, [one.text for one in pool]) for source, pool in zip(sources, pools, strict=True)]
    rescored = model(ScoreBatch.of(requests, pretrained.special, "draft", CPU)).logp_N
    assert_close(torch.tensor([x for pool in pools for one in pool for x in one.logprobs]), rescored, atol=1e-4, rtol=0)


def test_the_length_penalty_divides_by_generated_tokens(frozen):
    for one in next(draft_candidates(frozen, random_sources(1), Search(8, 0, 40, length_penalty=1.0))):
        chosen = one.logprobs[1 : len(one.logprobs) - one.text.cut]
        assert one.score == pytest.approx(sum(chosen) / len(one.text.tokens), rel=1e-5)


@pytest.mark.parametrize("memory", ["draft", "source+draft"])
def test_revision_equals_transformers_on_the_literal_memory(bart, memory):
    pretrained = ModelFolder.open(bart).with_spec(revises=True, revision_memory=memory)
    torch.manual_seed(0)
    weights = {
        name: x + 0.1 * torch.randn_like(x) * ("reviser" in name) for name, x in pretrained.load_weights().items()
    }
    literal, sources, search = (
        LiteralModel(stock_bart(), weights),
        random_sources(12),
        Search(3, 0, 7, no_repeat_ngram=3),
    )
    found = list(map(tokens_of, versions_of(freeze(pretrained, weights), sources, replace(search, revisions=4))))

    for source, versions in zip(sources, found, strict=True):
        wanted = [None]
        while len(wanted) < 6 and (len(wanted) < 3 or wanted[-1] != wanted[-2]):
            memory_states = literal.bart.model.encoder(torch.tensor(source).long()[None])
            memory_states.last_hidden_state = literal.memory(source.tolist(), wanted[-1], memory).detach()
            wanted.append(
                up_to_end(literal.bart.generate(encoder_outputs=memory_states, **search.generation_config())[0])
            )
        assert versions == wanted[1:]
    assert len({len(versions) for versions in found}) > 1, "documents should stop after different revisions"


def test_a_plain_bart_revises_as_an_untrained_second_encoder_would(frozen):
    sources, search = random_sources(5), Search(3, 4, 12)
    untrained = freeze(frozen.pretrained.with_spec(revises=True))
    ours, wanted = (
        list(map(tokens_of, versions_of(model, sources, replace(search, revisions=2)))) for model in (frozen, untrained)
    )
    assert ours == wanted


def test_the_whole_position_table_can_be_used(frozen):
    [versions] = versions_of(
        frozen, [np.full(POSITIONS, 9, np.int32)], replace(Search(2, POSITIONS, POSITIONS), revisions=1)
    )
    assert [len(one.text.tokens) for one in versions] == [POSITIONS - 1] * 2


def test_settings_come_from_the_options_then_the_checkpoint(tmp_path):
    generation = {"num_beams": 3, "length_penalty": 2.0, "max_length": None, "min_new_tokens": 4}
    pretrained = ModelFolder.open(save_bart(tmp_path, generation=generation))
    assert Search.of(pretrained, DecodeOptions()) == Search(3, 5, 128, 2.0, 3, reviser="edit")
    given = DecodeOptions(beams=1, min_length=0, max_length=9, length_penalty=0, no_repeat_ngram=0)
    assert Search.of(pretrained, given) == Search(1, 0, 9, 0.0, 0, reviser="edit", edits_keep_limits=True)
    with pytest.raises(UserError, match="max_length=129 exceeds the 128 positions"):
        Search.of(pretrained, DecodeOptions(max_length=129))
    with pytest.raises(UserError, match=r"encoder_repetition_penalty=1\.2.*--drop-unsupported"):
        Search.of(replace(pretrained, generation={"encoder_repetition_penalty": 1.2}), DecodeOptions())
    lacking = replace(pretrained, generation={"encoder_repetition_penalty": 1.2})
    assert Search.of(lacking, DecodeOptions(drop_unsupported=True)) == Search(1, 0, 128, reviser="edit")
