"""FSDP2: each rank has some rows of every weight, of its gradient and of Adam's state."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard, distribute_tensor

from segre_dist.model.flat import flatten
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.parallel.engine import Slot, exchanged_as
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World


class FsdpEngine(SingleEngine):
    def _prepare(self, model: nn.Module, dtype: torch.dtype, world: World) -> None:
        """Blocks first, since the root takes whatever is left."""
        flatten(model)
        self._mesh, sent = init_device_mesh(world.device.type, (world.size,)), exchanged_as(dtype)
        for block in cast(Seq2Seq, model).blocks():
            fully_shard(block, mesh=self._mesh, mp_policy=MixedPrecisionPolicy(sent, sent, cast_forward_inputs=False))
        fully_shard(model, mesh=self._mesh, mp_policy=MixedPrecisionPolicy(reduce_dtype=sent))

    def backward(self, loss: Tensor) -> None:
        super().backward(loss * self.world.size)  # FSDP averages over ranks

    def _gradients(self) -> list[Tensor]:
        return [cast(DTensor, gradient).to_local() for gradient in super()._gradients()]

    def _over_shares(self, value: Tensor) -> Tensor:
        return self.world.sum(value)

    def _gather(self, holder: Tensor, slot: Slot) -> Tensor:
        tensor = super()._gather(holder, slot)
        return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor

    def _scatter(self, holder: Tensor, slot: Slot, values: Tensor) -> None:
        share = distribute_tensor(values.view(holder.shape), self._mesh, [Shard(0)], src_data_rank=None)
        self._optimizer.state[holder][slot].copy_(share)
