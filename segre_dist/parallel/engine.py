"""The interface between the training loop and whatever holds the trained model."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.parallel.world import World

Slot = Literal["weight", "exp_avg", "exp_avg_sq"]
MOMENTS: tuple[Slot, ...] = ("exp_avg", "exp_avg_sq")


class Engine(ABC):
    """Owns the trained model, its optimizer and its precision. Master weights are fp32.

    Every method may be a collective: all ranks call them in the same order.
    """

    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        self.dtype, self.world = dtype, world
        self._tensors: dict[str, Tensor] = model.state_dict(keep_vars=True)
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {
                "params": [parameter for parameter in trained if parameter.dim() > 1],
                "weight_decay": config.weight_decay,
            },
            {"params": [parameter for parameter in trained if parameter.dim() == 1], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(groups, lr=0.0, fused=True)

    def names(self, slot: Slot = "weight") -> list[str]:
        """Frozen parameters and buffers have a weight but no moments."""
        return [name for name, tensor in self._tensors.items() if slot == "weight" or tensor.requires_grad]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.world.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def step(self, rate: float) -> float:
        """Clips, updates and clears the gradients. Returns their norm before clipping."""
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        return self._step()

    def set_updates(self, updates: int) -> None:
        """Sets the count that Adam's bias correction uses."""
        for state in self._optimizer.state.values():
            state["step"].fill_(updates)

    def _allocate_moments(self) -> None:
        """For an engine to call once it has wrapped the optimizer. Adam itself would wait for its first step."""
        for group in self._optimizer.param_groups:
            for parameter in group["params"]:
                moments = {slot: torch.zeros_like(parameter) for slot in MOMENTS}
                self._optimizer.state[parameter] = {"step": parameter.new_zeros(()), **moments}

    @abstractmethod
    def forward(self, batch: Any) -> Any: ...

    @abstractmethod
    def backward(self, loss: Tensor) -> None:
        """Adds to the update's gradient, which is the plain sum over all calls on all ranks."""

    @abstractmethod
    def _step(self) -> float: ...

    @abstractmethod
    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        """The whole fp32 tensor. It may be the engine's own memory, so callers copy what they keep."""

    @abstractmethod
    def write(self, name: str, slot: Slot, value: Tensor) -> None:
        """Sets a whole tensor. Moments can be written only after a first `step`."""
