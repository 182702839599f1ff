"""What follows from the card, and what is said when it cannot be used."""

import subprocess
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist  # noqa: TID251
from transformers import BartConfig

from segre_dist import UserError
from segre_dist.model.backbones import architecture_of
from segre_dist.model.precision import default_device, resolve_dtype
from segre_dist.model.spec import ModelSpec
from segre_dist.parallel import join
from segre_dist.recipe import load_config
from segre_dist.train import fit
from segre_kernels import backend, linear, packed_weights

GPU = torch.device("cuda", 0)
LARGE = ModelSpec(architecture_of(BartConfig(vocab_size=50264)), revises=True)


@pytest.fixture
def fitted(monkeypatch):
    monkeypatch.setattr(backend, "_unfit_device", lambda _: None)
    monkeypatch.setattr(backend, "_missing_tool", lambda: None)
    monkeypatch.setattr(fit, "implementation", lambda *_: SimpleNamespace(is_fused=True))

    def fitted(gigabytes, ranks, *settings):
        monkeypatch.setattr(fit, "free_memory", lambda _: gigabytes * 1e9)
        world = SimpleNamespace(device=GPU, size=ranks, gather=lambda value: [value])
        return fit.fit(load_config("cnndm", settings), LARGE, torch.bfloat16, world)

    return fitted


def test_the_engine_is_the_fastest_that_fits(fitted):
    assert [fitted(gigabytes, 8).engine for gigabytes in (80, 24, 16, 9)] == ["ddp", "ddp", "zero2", "fsdp"]
    assert (fitted(80, 1).engine, fitted(9, 8, "engine=zero1").engine) == ("single", "zero1")


def test_a_large_card_takes_the_whole_update_at_once_and_a_small_one_spends_nothing_on_graphs(fitted):
    large, small = fitted(80, 1), fitted(24, 1)
    assert large.micro_batch_tokens > 16 * (1024 + 19 * 142) and large.replayed_tokens
    assert 1024 + 19 * 142 < small.micro_batch_tokens < 16_000 and not small.replayed_tokens
    assert fitted(24, 1, "train.activation_checkpointing=true").micro_batch_tokens > 2 * small.micro_batch_tokens
    assert fitted(80, 1, "train.micro_batch_tokens=77").micro_batch_tokens == 77
    assert not fitted(80, 8, "engine=zero3").replayed_tokens


@pytest.mark.parametrize("after_deepspeed", ["0", "1"])
def test_a_gpu_that_torch_cannot_use_stops_the_job(monkeypatch, after_deepspeed):
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", after_deepspeed)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    with pytest.raises(UserError, match=r"driver is older than its CUDA 13\.2"):
        default_device()


@pytest.mark.parametrize("cards", ["abc", "aba"])
def test_ranks_may_not_share_a_card(monkeypatch, cards):
    store = dist.HashStore()
    for rank, card in enumerate(cards):
        store.set(f"segre/card/{rank}", f"{join.socket.gethostname()} {card}")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    with pytest.raises(UserError, match="Ranks 0, 2 would share one GPU") if cards == "aba" else nullcontext():
        join._refuse_shared_cards(store, 0, 3, GPU)


def test_a_driver_that_triton_cannot_build_is_a_reason_to_fall_back(monkeypatch):
    def fail():
        raise subprocess.CalledProcessError(1, "gcc")

    driver = SimpleNamespace(active=SimpleNamespace(get_current_device=fail))
    monkeypatch.setattr(pytest.importorskip("triton.runtime"), "driver", driver)
    assert "cannot build its driver: CalledProcessError" in backend._missing_tool.__wrapped__()


def test_a_private_operator_may_go(monkeypatch):
    assert backend.has_operators("aten", "add") and not backend.has_operators("aten", "add", "_no_such_thing")
    for module in (linear, packed_weights):
        monkeypatch.setattr(module, "has_operators", lambda *_: False)
    weight, x = torch.randn(512, 256).half().float(), torch.randn(3, 256)
    assert not packed_weights.fits_float16(weight)
    torch.testing.assert_close(packed_weights.packed(weight, torch.zeros(512))(x), x @ weight.T, atol=1e-4, rtol=0)
    with pytest.raises(UserError, match="int8"):
        resolve_dtype("int8", torch.device("cpu"))
