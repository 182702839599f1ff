"""The interface between the training loop and whatever holds the trained model."""

from abc import ABC, abstractmethod
from typing import Any, Literal

import torch
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.parallel.world import World

Slot = Literal["weight", "exp_avg", "exp_avg_sq"]
MOMENTS: tuple[Slot, ...] = ("exp_avg", "exp_avg_sq")

_FIRST_LOSS_SCALE = 2.0**16


class Engine(ABC):
    """Owns the trained model, its optimizer and its precision. Weights are fp32, and matmuls run under autocast.

    Every method may be a collective: all ranks call them in the same order.
    """

    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        self.dtype, self.world = dtype, world
        # Keeps small float16 gradients from vanishing. The engine applies and removes it; the loop adapts it.
        self.loss_scale = _FIRST_LOSS_SCALE if dtype == torch.float16 else 1.0
        self._tensors: dict[str, Tensor] = model.state_dict(keep_vars=True)
        self._updates = 0
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {
                "params": [parameter for parameter in trained if parameter.dim() > 1],
                "weight_decay": config.weight_decay,
            },
            {"params": [parameter for parameter in trained if parameter.dim() == 1], "weight_decay": 0.0},
        ]
        self._optimizer = (
            self._apex(groups) if config.optimizer == "apex" else torch.optim.AdamW(groups, lr=0.0, fused=True)
        )

    def _apex(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        from apex.optimizers import FusedAdam

        def count(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            # It counts its calls in each group, and ZeRO-3 makes several of them for one update.
            for group in optimizer.param_groups:
                group["step"] = self._updates

        optimizer = FusedAdam(groups, lr=0.0, adam_w_mode=True)
        optimizer.register_step_pre_hook(count)
        return optimizer

    def names(self, slot: Slot = "weight") -> list[str]:
        """Frozen parameters and buffers have a weight but no moments."""
        return [name for name, tensor in self._tensors.items() if slot == "weight" or tensor.requires_grad]

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.world.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def step(self, rate: float) -> float | None:
        """Clips, updates and clears the gradients, and returns their norm before clipping. If they are not finite,
        it only clears them and returns None."""
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        norm = self._step()
        self._updates += norm is not None
        return norm

    def set_updates(self, updates: int) -> None:
        """Sets the count that Adam's bias correction uses."""
        self._updates = updates
        for state in self._optimizer.state.values():
            if "step" in state:
                state["step"].fill_(updates)

    @abstractmethod
    def forward(self, batch: Any) -> Any: ...

    @abstractmethod
    def backward(self, loss: Tensor) -> None:
        """Adds to the update's gradient, which is the plain sum over all calls on all ranks."""

    @abstractmethod
    def _step(self) -> float | None: ...

    @abstractmethod
    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        """The whole fp32 tensor. It may be the engine's own memory, so callers copy what they keep."""

    @abstractmethod
    def write_moment(self, name: str, slot: Slot, value: Tensor) -> None:
        """Sets a whole moment, after a first `step`. Weights are never written: the model comes with them."""

    def close(self) -> None:
        """Frees what the garbage collector would not."""
