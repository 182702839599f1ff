"""Data parallelism: each rank has the whole model and optimizer, and only gradients travel."""

from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from segre_dist.config import TrainConfig
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.seq2seq import TokenScores
from segre_dist.parallel.engine import exchanged_as
from segre_dist.parallel.single import SingleEngine
from segre_dist.parallel.world import World


def _summed(dtype: torch.dtype, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer()
    sent = gradients.to(dtype)
    return dist.all_reduce(sent, async_op=True).get_future().then(lambda _: gradients.copy_(sent))


class DdpEngine(SingleEngine):
    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        super().__init__(model, config, dtype, world)
        # All ranks have loaded the same weights.
        self._ddp = DistributedDataParallel(self._passes, init_sync=False, gradient_as_bucket_view=True)
        self._ddp.register_comm_hook(exchanged_as(dtype), _summed)

    def forward(self, batch: ScoreBatch, is_last: bool = True) -> TokenScores:
        with nullcontext() if is_last else self._ddp.no_sync():
            return self._ddp(batch)
