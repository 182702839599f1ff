"""DeepSpeed ZeRO. Ranks share out Adam's state (stage 1), also the gradients (2), and also the weights (3)."""

import math
import warnings
from typing import Any

import deepspeed
import torch
import torch.nn.functional as F
from deepspeed.runtime.config import DeepSpeedConfig
from deepspeed.utils import (
    safe_get_full_fp32_param,
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
    safe_set_local_optimizer_state,
    set_z3_leaf_modules,
)
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.errors import UserError
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.flat import flatten
from segre_dist.model.seq2seq import Seq2Seq, TokenScores
from segre_dist.parallel.engine import MOMENTS, Engine, Slot, exchanged_as
from segre_dist.parallel.world import World

# DeepSpeed calls collectives by names that torch is retiring, which would warn at every step.
warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)


def check_settings(settings: dict[str, Any], where: str) -> None:
    try:
        DeepSpeedConfig(settings)
    except (ValueError, AssertionError) as error:
        raise UserError(f"DeepSpeed refuses {where}: {' '.join(str(error).split())}") from None


class ZeroEngine(Engine):
    def __init__(
        self, model: Seq2Seq, config: TrainConfig, dtype: torch.dtype, world: World, settings: dict[str, Any]
    ) -> None:
        flatten(model)
        super().__init__(model, config, dtype, world)
        self._splits_weights = settings["zero_optimization"]["stage"] == 3
        is_rounded = exchanged_as(dtype) == torch.bfloat16
        if self._splits_weights:
            set_z3_leaf_modules(model, list({type(block) for block in model.blocks()}))
            # DeepSpeed gathers a parameter in this type. A block would round its matrices to it anyway.
            for name, holder in self._holders.items():
                if is_rounded and name.endswith(".matrices") and holder.requires_grad:
                    vars(holder)["comm_dtype"] = dtype
        settings = {"communication_data_type": "bf16" if is_rounded else "fp32"} | settings
        self._engine, self._zero, *_ = deepspeed.initialize(
            model=self._passes, optimizer=self._optimizer, config=settings
        )
        if not self._splits_weights:
            # DeepSpeed maps Adam's state to parameters once, after the first group's first step. A second group whose
            # state did not exist by then could never be saved.
            for [flat] in (group["params"] for group in self._optimizer.param_groups):
                moments = {slot: torch.zeros_like(flat) for slot in MOMENTS}
                self._optimizer.state[flat] = {"step": flat.new_zeros(()), **moments}

    def forward(self, batch: ScoreBatch, is_last: bool = True) -> TokenScores:
        return self._engine(batch)

    def backward(self, loss: Tensor) -> None:
        if self.dtype == torch.float16:
            self._zero.override_loss_scale(self.loss_scale)
        self._engine.backward(loss * self.world.size, scale_wrt_gas=False)  # DeepSpeed averages over ranks

    def _step(self) -> float | None:
        self._engine.step()
        norm = float(self._engine.get_global_grad_norm())
        return norm if math.isfinite(norm) else None

    def _gather(self, holder: Tensor, slot: Slot) -> Tensor:
        if slot != "weight":
            return safe_get_full_optimizer_state(holder, slot)
        if not (self._splits_weights and isinstance(holder, nn.Parameter)):
            return holder.detach()
        if holder.requires_grad:
            return safe_get_full_fp32_param(holder)
        with deepspeed.zero.GatheredParameters(holder):
            return holder.detach().clone()

    def _scatter(self, holder: Tensor, slot: Slot, values: Tensor) -> None:
        if self._splits_weights:  # whose setter of whole tensors fails where they do not divide evenly
            shares = F.pad(values, (0, -len(values) % self.world.size)).view(self.world.size, -1)
            safe_set_local_optimizer_state(holder, shares[self.world.rank], slot)
        else:
            safe_set_full_optimizer_state(holder, values.view(holder.shape), slot)

    def close(self) -> None:
        self._engine.destroy()
