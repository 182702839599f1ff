"""DeepSpeed ZeRO-2: every rank has all weights, and a share of the gradients and of Adam's state."""

import json
from typing import Any

import deepspeed
import torch
from deepspeed.utils import safe_get_full_optimizer_state, safe_set_full_fp32_param, safe_set_full_optimizer_state
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.files import shipped
from segre_dist.parallel.engine import Engine, Slot
from segre_dist.parallel.world import World


class ZeroEngine(Engine):
    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        super().__init__(model, config, dtype, world)
        settings = json.loads((shipped("ds_configs") / "zero2.json").read_text()) | {
            # The loop owns accumulation, so DeepSpeed's batch size is a placeholder.
            "managed_gradient_accumulation": False,
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": config.max_grad_norm,
            # Not DeepSpeed's `bf16` mode, whose master weights start from ones that it has already rounded. The empty
            # list keeps every gradient in fp32 between ranks.
            "torch_autocast": {
                "enabled": dtype != torch.float32,
                "dtype": "bfloat16",
                "lower_precision_safe_modules": [],
            },
        }
        self._engine, *_ = deepspeed.initialize(model=model, optimizer=self._optimizer, config=settings)
        # DeepSpeed maps Adam's state to parameters once, after the first group's first step. A second group whose
        # state did not exist by then could never be saved.
        self._allocate_moments()

    def forward(self, batch: Any) -> Any:
        return self._engine(batch)

    def backward(self, loss: Tensor) -> None:
        self._engine.backward(loss * self.world.size, scale_wrt_gas=False)  # DeepSpeed averages over ranks

    def _step(self) -> float:
        self._engine.step()
        return float(self._engine.get_global_grad_norm())

    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        tensor = self._tensors[name]
        # Under autocast each rank's weights are fp32 and equal the master's, so they need no gathering.
        return tensor.detach() if slot == "weight" else safe_get_full_optimizer_state(tensor, slot)

    def write(self, name: str, slot: Slot, value: Tensor) -> None:
        tensor = self._tensors[name]
        if slot != "weight":
            safe_set_full_optimizer_state(tensor, value, slot)
            return
        tensor.detach().copy_(value)
        if tensor.requires_grad:
            safe_set_full_fp32_param(tensor, value)
