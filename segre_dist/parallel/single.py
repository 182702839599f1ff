"""One process, plain PyTorch."""

import math

import torch
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.flat import flatten
from segre_dist.model.seq2seq import TokenScores
from segre_dist.parallel.engine import Engine, Slot
from segre_dist.parallel.world import World


class SingleEngine(Engine):
    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        self._prepare(model, dtype, world)
        super().__init__(model, config, dtype, world)
        self._max_norm = config.max_grad_norm

    def _prepare(self, model: nn.Module, dtype: torch.dtype, world: World) -> None:
        """A lone CPU has no launch or collective to save, and a flat block costs it a copy of each gradient."""
        if world.device.type == "cuda" or world.size > 1:
            flatten(model)

    def forward(self, batch: ScoreBatch, is_last: bool = True) -> TokenScores:
        return self._passes(batch)

    def backward(self, loss: Tensor) -> None:
        (loss * self.loss_scale).backward()

    def _gradients(self) -> list[Tensor]:
        """This rank's share."""
        return [x.grad for x in self._holders.values() if x.grad is not None]

    def _over_shares(self, value: Tensor) -> Tensor:
        return value

    def _step(self) -> float | None:
        gradients = self._gradients()
        # Row by row, then in fp64: on a CPU, the fp32 norm of a whole embedding table is off in the fourth digit.
        rows = torch.cat([torch.linalg.vector_norm(x, dim=-1).view(-1) for x in gradients])
        norm = float(self._over_shares(rows.double().square().sum())) ** 0.5 / self.loss_scale
        if math.isfinite(norm):
            clip = self._max_norm / (norm + 1e-6) if 0 < self._max_norm < norm else 1.0
            if clip != self.loss_scale:
                torch._foreach_mul_(gradients, clip / self.loss_scale)
            self._optimizer.step()
        self._optimizer.zero_grad()
        return norm if math.isfinite(norm) else None

    def _gather(self, holder: Tensor, slot: Slot) -> Tensor:
        return holder.detach() if slot == "weight" else self._optimizer.state[holder][slot]

    def _scatter(self, holder: Tensor, slot: Slot, values: Tensor) -> None:
        self._optimizer.state[holder][slot].copy_(values.view(holder.shape))
