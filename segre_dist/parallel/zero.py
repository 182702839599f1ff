"""DeepSpeed ZeRO. Ranks share out Adam's state (stage 1), also the gradients (2), and also the weights (3)."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed.runtime.config import DeepSpeedConfig
from deepspeed.utils import (
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
    set_z3_leaf_modules,
)
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.errors import UserError
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.parallel.engine import MOMENTS, Engine, Slot
from segre_dist.parallel.world import World

# DeepSpeed calls collectives by names that torch is retiring, which would warn at every step.
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)


def check_settings(settings: dict[str, Any], where: str) -> None:
    try:
        DeepSpeedConfig(settings)
    except (ValueError, AssertionError) as error:
        raise UserError(f"DeepSpeed refuses {where}: {' '.join(str(error).split())}") from None


class _Autocast(nn.Module):
    """DeepSpeed switches off an autocast around it, and its own modes will not do: `bf16` and `fp16` clone the master
    weights from rounded ones, and `torch_autocast` clips float16 gradients before it has removed the loss scale."""

    def __init__(self, model: nn.Module, autocast: Callable[[], torch.autocast]) -> None:
        super().__init__()
        self.model, self._autocast = model, autocast

    def forward(self, batch: Any) -> Any:
        with self._autocast():
            return self.model(batch)


class ZeroEngine(Engine):
    def __init__(
        self, model: Seq2Seq, config: TrainConfig, dtype: torch.dtype, world: World, settings: dict[str, Any]
    ) -> None:
        super().__init__(model, config, dtype, world)
        self._splits_weights = settings["zero_optimization"]["stage"] == 3
        if self._splits_weights:  # one gather for each block, and not one for each of its matrices
            set_z3_leaf_modules(model, list({type(block) for block in model.blocks()}))
        wrapped = _Autocast(model, self.autocast)
        self._engine, self._zero, *_ = deepspeed.initialize(model=wrapped, optimizer=self._optimizer, config=settings)
        if not self._splits_weights:
            # DeepSpeed maps Adam's state to parameters once, after the first group's first step. A second group whose
            # state did not exist by then could never be saved.
            for [flat] in (group["params"] for group in self._optimizer.param_groups):
                moments = {slot: torch.zeros_like(flat) for slot in MOMENTS}
                self._optimizer.state[flat] = {"step": flat.new_zeros(()), **moments}

    def forward(self, batch: Any) -> Any:
        return self._engine(batch)

    def backward(self, loss: Tensor) -> None:
        if self.dtype == torch.float16:
            self._zero.override_loss_scale(self.loss_scale)
        self._engine.backward(loss * self.world.size, scale_wrt_gas=False)  # DeepSpeed averages over ranks

    def _step(self) -> float | None:
        self._engine.step()
        norm = float(self._engine.get_global_grad_norm())
        return norm if math.isfinite(norm) else None

    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        tensor = self._tensors[name]
        if slot != "weight":
            return safe_get_full_optimizer_state(tensor, slot)
        if not (self._splits_weights and isinstance(tensor, nn.Parameter)):
            return tensor.detach()
        # Not `safe_get_full_fp32_param`, which has nothing for a frozen parameter.
        with deepspeed.zero.GatheredParameters(tensor):
            return tensor.detach().clone()

    def write_moment(self, name: str, slot: Slot, value: Tensor) -> None:
        tensor, world = self._tensors[name], self.world
        if self._splits_weights:  # whose setter of whole tensors fails where they do not divide evenly
            shares = F.pad(value.flatten(), (0, -value.numel() % world.size)).view(world.size, -1)
            safe_set_local_optimizer_state(tensor, shares[world.rank], slot)
        else:
            safe_set_full_optimizer_state(tensor, value, slot)

    def close(self) -> None:
        self._engine.destroy()
