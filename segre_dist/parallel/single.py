"""One process, plain PyTorch."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.parallel.engine import Engine, Slot
from segre_dist.parallel.world import World


class SingleEngine(Engine):
    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        super().__init__(model, config, dtype, world)
        self._model, self._max_norm = model, config.max_grad_norm

    def forward(self, batch: Any) -> Any:
        with self.autocast():
            return self._model(batch)

    def backward(self, loss: Tensor) -> None:
        (loss * self.loss_scale).backward()

    def _gradients(self) -> list[Tensor]:
        """This rank's share."""
        return [parameter.grad for parameter in self._model.parameters() if parameter.grad is not None]

    def _step(self) -> float | None:
        gradients = self._gradients()
        # Row by row, then in fp64: on a CPU, the fp32 norm of a whole embedding table is off in the fourth digit.
        rows = torch.cat([torch.linalg.vector_norm(x, dim=-1).view(-1) for x in gradients])
        norm = float(self.world.sum(rows.double().square().sum())) ** 0.5 / self.loss_scale
        if math.isfinite(norm):
            clip = self._max_norm / (norm + 1e-6) if 0 < self._max_norm < norm else 1.0
            if clip != self.loss_scale:
                torch._foreach_mul_(gradients, clip / self.loss_scale)
            self._optimizer.step()
        self._optimizer.zero_grad()
        return norm if math.isfinite(norm) else None

    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        return self._held(name, slot)

    def write_moment(self, name: str, slot: Slot, value: Tensor) -> None:
        self._held(name, slot).copy_(value)

    def _held(self, name: str, slot: Slot) -> Tensor:
        tensor = self._tensors[name]
        return tensor.detach() if slot == "weight" else self._optimizer.state[tensor][slot]
