"""One process, plain PyTorch."""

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
        self._allocate_moments()

    def forward(self, batch: Any) -> Any:
        with self.autocast():
            return self._model(batch)

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def _step(self) -> float:
        # Row by row, then in fp64: on a CPU, the fp32 norm of a whole embedding table is off in the fourth digit.
        gradients = [parameter.grad for parameter in self._model.parameters() if parameter.grad is not None]
        norm = torch.cat([torch.linalg.vector_norm(x, dim=-1).view(-1) for x in gradients]).double().norm()
        if 0 < self._max_norm < norm:
            torch.nn.utils.clip_grads_with_norm_(self._model.parameters(), self._max_norm, norm.float())
        self._optimizer.step()
        self._optimizer.zero_grad()
        return float(norm)

    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        tensor = self._tensors[name]
        return tensor.detach() if slot == "weight" else self._optimizer.state[tensor][slot]

    def write(self, name: str, slot: Slot, value: Tensor) -> None:
        self.read(name, slot).copy_(value)
