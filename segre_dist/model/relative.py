"""T5's position bias: a learnt number for each head and bucket of distances. Buckets widen with the logarithm."""

import math
from functools import cache

import torch
from torch import Tensor, nn

from segre_dist.model.spec import Architecture


@cache
@torch.inference_mode(False)
def _buckets(count: int, reach: int, causal: bool, device: torch.device) -> Tensor:
    """For each distance from -reach to reach of a key after its query. On the CPU, so that all devices round alike."""
    distance_R, one_side = torch.arange(-reach, reach + 1), count if causal else count // 2
    far_R, exact = (-distance_R).clamp(min=0) if causal else distance_R.abs(), one_side // 2
    wide_R = exact + ((far_R.clamp(min=1) / exact).log() / math.log(reach / exact) * (one_side - exact)).long()
    bucket_R = torch.where(far_R < exact, far_R, wide_R.clamp(max=one_side - 1))
    return (bucket_R if causal else bucket_R + one_side * (distance_R > 0)).to(device)


class RelativeBias(nn.Module):
    def __init__(self, config: Architecture, heads: int, causal: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(config.relative_buckets, heads))
        self._shape = (config.relative_buckets, config.relative_reach, causal)

    def forward(self) -> Tensor:
        """H x R."""
        return self.weight.T.index_select(1, _buckets(*self._shape, self.weight.device))
