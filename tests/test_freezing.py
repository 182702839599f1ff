"""Training with a frozen first encoder."""

import pytest
from torch.testing import assert_close

from conftest import checkpoint_tensors
from runs import assert_same_run, column
from segre_dist import UserError
from segre_dist.model.folder import ModelFolder

ONE_STEP = ["model.dropout=0", "train.steps=1", "train.max_grad_norm=0"]


def moved(folder, bart):
    start, stored = ModelFolder.open(bart).with_spec(revises=True).load_weights(), checkpoint_tensors(folder)
    return {name: stored[f"weight/{name}"] - tensor for name, tensor in start.items()}


def test_the_rest_gets_the_gradient_that_it_has_in_the_whole_model(go, bart):
    whole, frozen, trained = go(*ONE_STEP, name="whole"), go(*ONE_STEP, "train.freeze=encoder"), {"decoder", "reviser"}
    assert {name.split(".")[0] for name, change in moved(frozen, bart).items() if change.any()} == trained
    for name in ("loss", "reward_semantic"):
        assert column(frozen, name) == pytest.approx(column(whole, name), rel=1e-5)
    gradients = {key: x for key, x in checkpoint_tensors(frozen).items() if key.startswith("exp_avg/")}
    assert {key.split("/")[1].split(".")[0] for key in gradients} == trained
    assert_close(gradients, {key: checkpoint_tensors(whole)[key] for key in gradients}, atol=1e-7, rtol=1e-4)


def test_a_frozen_run_resumes_bit_for_bit_and_stays_frozen(go):
    go("train.freeze=encoder", "train.steps=2")
    with pytest.raises(UserError, match=r"train\.freeze was encoder and is now nothing"):
        go()
    assert_same_run(go("train.freeze=encoder"), go("train.freeze=encoder", name="straight"))
