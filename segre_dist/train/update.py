"""One update: plan it, run its micro-batches, and step."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from segre_dist.model.batch import Request, ScoreBatch
from segre_dist.model.folder import ModelFolder
from segre_dist.model.padding import padded_batch, without_padding
from segre_dist.objectives.base import Objective
from segre_dist.objectives.coverage import coverage_count, coverage_sum
from segre_dist.parallel.engine import Engine
from segre_dist.train.sampler import dropout_seed, plan_update

_SCALE_GROWTH_INTERVAL = 500  # updates between tries of a doubled loss scale
_LEAST_SCALE = 2.0**-10


@dataclass(frozen=True)
class Updater:
    engine: Engine
    objective: Objective
    pretrained: ModelFolder
    micro_batch_tokens: int
    seed: int
    replayed_tokens: int = 0

    @cached_property
    def _weights(self) -> dict[str, float]:
        config = self.objective.config
        coverage = {"loss_coverage": config.coverage_weight * config.nll_weight} if config.coverage_weight else {}
        return self.objective.weights | coverage

    def update(
        self,
        step: int,
        ids: Sequence[str],
        requests: Sequence[Request],
        rate: float,
        meanwhile: Callable[[], object] = tuple,
    ) -> dict[str, float]:
        """Every rank passes all requests of the update, and gets the same means and gradient norm.

        The host does `meanwhile` once it has launched the passes, before it waits for them.
        """
        engine, is_scaled = self.engine, self.engine.dtype == torch.float16
        if is_scaled and step % _SCALE_GROWTH_INTERVAL == 0:
            engine.loss_scale *= 2
        while True:
            values = self._compute_gradient(step, ids, requests, meanwhile)
            if (grad_norm := engine.step(rate)) is not None:
                break
            # An update that overflows is made again and not skipped, so float16 sees the same data at the same rate.
            if not is_scaled or engine.loss_scale <= _LEAST_SCALE:
                raise FloatingPointError(f"The gradient at step {step} is not finite, on documents {', '.join(ids)}.")
            engine.loss_scale /= 2
        self.objective.after_update(engine.read, step)
        return values | {"grad_norm": grad_norm, "lr": rate} | ({"loss_scale": engine.loss_scale} if is_scaled else {})

    def _compute_gradient(
        self, step: int, ids: Sequence[str], requests: Sequence[Request], meanwhile: Callable[[], object]
    ) -> dict[str, float]:
        world = self.engine.world
        counts: Counter[str] = Counter()
        for request in requests:
            counts.update(self.objective.counts(request))
            if "loss_coverage" in self._weights:
                counts["loss_coverage"] += coverage_count(self.objective, request)
        # Each sum is divided once, by its count over the whole update, so no split of the batch changes the result.
        factors = {name: weight / counts.get(name, len(requests)) for name, weight in self._weights.items()}

        plans, largest = self._plan(requests)
        plan, filler = plans[world.rank], min(requests, key=lambda request: request.size)
        # An engine may send gradients in the order in which they come, so all ranks replay or none does.
        replays, sums = self._replays(largest) and not any(one.distribution for one in requests), []
        for index, items in enumerate(plan):
            torch.manual_seed(dropout_seed(self.seed, step, world.rank, index))
            # Ranks must make the same calls, so one that has run out of documents runs a filler of weight 0.
            own = [requests[item] for item in items] or [filler]
            part = self._accumulate(own, factors if items else {}, replays, is_last=index == len(plan) - 1)
            sums.append(torch.stack(list(part.values())).double() * bool(items))
        totals_T = world.sum(torch.stack(sums).sum(0))
        meanwhile()
        totals = totals_T.tolist()
        means = {name: total / counts.get(name, len(requests)) for name, total in zip(part, totals, strict=True)}
        loss = sum(weight * means[name] for name, weight in self._weights.items())

        if not math.isfinite(loss):
            broken = [
                ids[item]
                for items, values in zip(plan, sums, strict=True)
                if not values.isfinite().all()
                for item in items
            ]
            suspects = ", ".join(name for names in world.gather(broken) for name in names)
            raise FloatingPointError(f"The loss at step {step} is not finite, on documents {suspects}.")
        return {"loss": loss, **means, "documents_on_rank": sum(map(len, plan))}

    def rehearse(self, requests: Sequence[Request]) -> None:
        """An update that changes nothing, on the heaviest micro-batch of `requests`. A run that cannot fit in memory
        fails here and not hours later, and afterwards the engine can take a checkpoint's moments."""
        self._accumulate(self._plan(requests)[1], {})
        self.engine.step(rate=0.0)
        self.engine.set_updates(0)

    def _plan(self, requests: Sequence[Request]) -> tuple[list[list[list[int]]], list[Request]]:
        """Each rank's micro-batches, and the heaviest of all."""
        sizes = [request.size for request in requests]
        plans = plan_update(sizes, self.engine.world.size, self.micro_batch_tokens)
        heaviest = max((items for plan in plans for items in plan), key=lambda items: sum(sizes[x] for x in items))
        return plans, [requests[item] for item in heaviest]

    def _replays(self, requests: Sequence[Request]) -> bool:
        return sum(one.size for one in requests) <= self.replayed_tokens and not any(one.coverage for one in requests)

    def _accumulate(
        self, requests: Sequence[Request], factors: dict[str, float], replays: bool = False, is_last: bool = True
    ) -> dict[str, Tensor]:
        pretrained, device = self.pretrained, self.engine.world.device
        requests = [replace(one, coverage=True) for one in requests] if "loss_coverage" in self._weights else requests
        padded = self.engine.forward(padded_batch(requests, pretrained, device), is_last) if replays else None
        batch = ScoreBatch.of(requests, pretrained.special, pretrained.spec.revision_memory, device)
        scores = without_padding(padded, batch) if padded else self.engine.forward(batch, is_last)
        with self.engine.autocast():
            sums = self.objective.sums(requests, batch, scores)
        if scores.coverage_N is not None:
            sums["loss_coverage"] = coverage_sum(requests, batch, scores.coverage_N)
        terms = [sums[name] * factors.get(name, 0.0) for name in self._weights]
        self.engine.backward(torch.stack(terms).sum())
        return {name: value.detach() for name, value in sums.items()}
