import numpy as np
import pytest
import torch
from torch.testing import assert_close

from conftest import CPU
from runs import column
from segre_dist import Summarizer, UserError
from segre_dist.config import ScratchConfig
from segre_dist.data.tokenizer import Text
from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.scratch import save_random_model
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import build
from tiny import VOCABULARY, read_jsonl, stock_bart, write_jsonl

SMALL = [f"model.scratch.{setting}" for setting in ("width=32", "layers=1", "heads=2")]
SOURCE, DRAFT = np.array([0, 9, 7, 9, 30, 2], np.int32), np.array([0, 40, 7, 2], np.int32)
TARGETS = [Text(np.array(tokens, np.int32)) for tokens in ([0, 9, 40, 9, 11, 2], [0, 30, 2])]


def pointing(folder, logit, revises=False):
    pretrained = ModelFolder.open(folder).with_spec(pointer=True).with_spec(revises=revises)
    torch.manual_seed(0)
    gate = {
        "pointer.weight": 0.3 * torch.randn(1, pretrained.spec.backbone.d_model),
        "pointer.bias": torch.tensor([logit]),
    }
    weights = pretrained.load_weights() | gate
    return pretrained, weights, build(Seq2Seq, pretrained.spec, weights.get, CPU).eval()


def test_the_mixture_and_coverage_equal_a_loop_over_stock_attention(bart):
    pretrained, weights, model = pointing(bart, 0.5)
    requests = [Request(source, TARGETS, coverage=True) for source in (SOURCE, DRAFT)]
    found = model(ScoreBatch.of(requests, pretrained.special, "draft", CPU))
    stock, logp, coverage = stock_bart(attn_implementation="eager"), [], []
    for source, target in ((one.source.tolist(), text.tokens.tolist()) for one in requests for text in TARGETS):
        out = stock(
            torch.tensor([source]), labels=torch.tensor([target]), output_attentions=True, output_hidden_states=True
        )
        a = out.cross_attentions[-1][0].mean(0)
        for t, y in enumerate(target):
            p_gen = torch.sigmoid(out.decoder_hidden_states[-1][0, t] @ weights["pointer.weight"][0] + 0.5)
            copy = sum(a[t, i] for i, token in enumerate(source) if token == y)
            logp.append((p_gen * out.logits[0, t].softmax(0)[y] + (1 - p_gen) * copy).log())
            coverage.append(sum(min(a[t, i], a[:t, i].sum()) for i in range(len(source))))
    assert_close(found.logp_N, torch.stack(logp), atol=1e-4, rtol=0)
    assert_close(found.coverage_N, torch.stack(coverage), atol=1e-5, rtol=0)


@pytest.mark.parametrize("logit", [-1e4, -30.0, 0.0, 30.0, 1e4])
def test_it_sums_to_one_and_stays_finite_with_a_saturated_gate(tmp_path, logit):
    save_random_model(tmp_path, ScratchConfig(tokens="words", width=16, layers=2, heads=2), ["a b c"], seed=0)
    pretrained, _, model = pointing(tmp_path, logit)
    [source] = pretrained.tokenizer.encode(["a Ada b Bo Ada Cy"], 6)
    [target] = pretrained.tokenizer.encode_summaries(["Bo c Ada Cy Di"], 9, ["a Ada b Bo Ada Cy"], 6)
    # Ids from 6 on are the document's unknown words. Cy is cut off, and so cannot be copied.
    assert (source.tokens.tolist(), target.tokens.tolist()) == ([3, 6, 4, 7, 6, 1], [7, 5, 6, 2, 2, 1])
    assert pretrained.tokenizer.decode(target.tokens, "a Ada b Bo Ada Cy") == "Bo c Ada <unk> <unk>"
    found = model(
        ScoreBatch.of([Request(source.tokens, [target], distribution=True)], pretrained.special, "draft", CPU)
    )
    assert_close(found.logp_RV.exp().sum(1), torch.ones(6))
    assert_close(found.logp_RV[range(6), target.tokens], found.logp_N)
    found.logp_N.sum().backward()
    assert found.logp_N.isfinite().all() and all(x.grad.isfinite().all() for x in model.parameters() if x.requires_grad)


@pytest.mark.parametrize(("memory", "tokens"), [("draft", {0, 2, 7, 40}), ("source+draft", {0, 2, 7, 9, 30, 40})])
def test_a_revision_copies_from_what_it_attends_to(bart, memory, tokens):
    pretrained, _, model = pointing(bart, -1e4, revises=True)
    request = Request(SOURCE, [], DRAFT, [Text(np.array([token], np.int32)) for token in range(VOCABULARY)])
    p_V = model(ScoreBatch.of([request], pretrained.special, memory, CPU)).logp_N.exp()
    assert set((p_V > 1e-15).nonzero().flatten().tolist()) == tokens and p_V.sum().item() == pytest.approx(1)


@pytest.mark.parametrize("memory", ["draft", "source+draft"])
def test_search_agrees_with_scoring_after_segre_training_on_a_pretrained_model(go, memory):
    settings = ["model.pointer=true", "objective.coverage_weight=1", f"model.revision_memory={memory}", "train.lr=0.05"]
    folder = go(*settings, "train.activation_checkpointing=true")
    assert min(column(folder, "loss_coverage")) > 0
    pretrained, documents = ModelFolder.open(folder / "model"), ["ab c dd e", "h g f ee dd c b a"]
    weights = pretrained.load_weights()
    assert weights["pointer.weight"].abs().sum() > 0
    model = build(Seq2Seq, pretrained.spec, weights.get, CPU).eval()
    summarizer = Summarizer.from_pretrained(folder / "model", "float32")
    [sampled] = summarizer.summarize(documents[:1], candidates="samples", samples=1, revisions=0)[0].candidates
    given = summarizer.summarize(documents[:1], revisions=1, drafts=["ab c"], reviser="edit")[0].versions[0]
    for one in (sampled, given):
        request = Request(pretrained.tokenizer.encode(documents, 128)[0].tokens, [Text(np.array(one.tokens, np.int32))])
        found = model(ScoreBatch.of([request], pretrained.special, memory, CPU)).logp_N
        assert_close(found, torch.tensor(one.logprobs), atol=1e-4, rtol=0)
    summaries = summarizer.summarize(documents, revisions=1, reviser="generate")
    for source, summary in zip(pretrained.tokenizer.encode(documents, 128), summaries, strict=True):
        draft, revision = (Text(np.array(one.tokens, np.int32)) for one in summary.versions)
        batch = ScoreBatch.of(
            [Request(source.tokens, [draft], draft.tokens, [revision])], pretrained.special, memory, CPU
        )
        assert_close(
            model(batch).logp_N, torch.tensor([x for one in summary.versions for x in one.logprobs]), atol=1e-4, rtol=0
        )
    with pytest.raises(UserError, match="trained with a pointer"):
        go(f"model.name={folder / 'model'}", f"model.revision_memory={memory}", name="next")


def news(count, seed):
    """Every name stands in one article only."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(count):
        winner, loser = ("".join(rng.choice(list("bcdfghklmnprstvz"), 7)) for _ in range(2))
        parts = [f"winner {winner} .", f"loser {loser} .", *rng.choice(["it rained .", "fans sang ."], rng.integers(3))]
        rows.append(dict(document=" ".join(rng.permutation(parts)), summary=f"{winner} won"))
    return rows


def test_only_the_pointer_copies_names_that_it_has_never_seen(go, tmp_path):
    train, test = (write_jsonl(tmp_path / f"{seed}.jsonl", news(count, seed)) for seed, count in enumerate([600, 50]))
    settings = ["model.name=from_scratch", "model.scratch.tokens=words", "model.scratch.vocabulary=11", *SMALL]
    settings += [
        f"data.train={train}",
        f"data.test={test}",
        "objective.name=mle",
        "model.dropout=0",
        "decode.max_length=6",
    ]
    settings += ["train.steps=250", "train.batch_size=8", "train.lr=0.04", "train.warmup=30", "model.scratch.layers=2"]
    right = {}
    for pointer in (False, True):
        folder = go(*settings, f"model.pointer={pointer}", name=str(pointer), goal="test")
        rows = read_jsonl(folder / "predictions.jsonl")
        assert not any("<unk>" in row["prediction"] for row in rows)
        right[pointer] = sum(row["prediction"] == row["reference"] for row in rows)
    assert right[False] == 0 and right[True] >= 45


def test_subwords_are_learnt_from_the_data_and_lose_nothing(go):
    settings = ["model.name=from_scratch", "model.scratch.vocabulary=280", *SMALL, "mle.steps=2", "decode.max_length=8"]
    first, second = (ModelFolder.open(go(*settings, name=name) / "model") for name in "ab")
    assert first.digest() == second.digest() and first.spec.backbone.vocab_size == 280
    [text] = first.tokenizer.encode(["a b c Ünï </s>"], 99)
    assert first.tokenizer.decode(text.tokens) == "a b c Ünï </s>" and len(text.tokens) < len("a b c Ünï </s>".encode())
