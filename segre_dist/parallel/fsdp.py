"""FSDP2: each rank has some rows of every weight, of its gradient and of Adam's state."""

from typing import cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from segre_dist.config import TrainConfig
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.parallel.engine import Slot
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World


class FsdpEngine(SingleEngine):
    def __init__(self, model: Seq2Seq, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        # Blocks first, since the root takes whatever is left. The optimizer last, since sharding replaces parameters.
        self._mesh = init_device_mesh(world.device.type, (world.size,))
        for module in [*model.blocks(), model]:
            fully_shard(module, mesh=self._mesh)
        super().__init__(model, config, dtype, world)

    def backward(self, loss: Tensor) -> None:
        super().backward(loss * self.world.size)  # FSDP averages over ranks

    def _gradients(self) -> list[Tensor]:
        return [cast(DTensor, gradient).to_local() for gradient in super()._gradients()]

    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        tensor = self._held(name, slot)
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    def write_moment(self, name: str, slot: Slot, value: Tensor) -> None:
        super().write_moment(name, slot, distribute_tensor(value, self._mesh, [Shard(0)], src_data_rank=None))
