"""BRIO's loss on stock, padded `transformers` modules."""

from collections.abc import Sequence

import torch
from torch import Tensor

from benchmarks.stock_trainer import Memory, StockTrainer
from segre_dist.config.objectives import objective_config
from segre_dist.model.batch import Request


class StockBrio(StockTrainer):
    objective = objective_config(name="brio")

    def _terms(self, requests: Sequence[Request]) -> tuple[Tensor, Tensor]:
        config, (ids_BM, mask_BM) = self.objective, self._padded([request.source for request in requests])
        mask = mask_BM if len(requests) > 1 else None
        sources = Memory(self._bart.model.encoder(ids_BM, mask).last_hidden_state, mask)
        ranks, nlls = [], []
        for logp_T, length_T, mean_T in self._score(sources, [request.drafted for request in requests]):
            f_C = (config.scale * logp_T / length_T**config.alpha)[1:]
            ranks += [(f_C[gap:] - f_C[:-gap] + gap * config.margin).relu().mean() for gap in range(1, len(f_C))]
            nlls.append(-logp_T[0].lerp(mean_T[0], config.label_smoothing))
        return torch.stack(ranks).sum(), torch.stack(nlls).sum()
