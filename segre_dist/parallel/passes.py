"""The model as an engine holds it: under autocast, and with the passes of a padded batch replayed as CUDA graphs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from segre_dist.model.batch import ScoreBatch
from segre_dist.model.padding import inputs_of
from segre_dist.model.seq2seq import TokenScores
from segre_kernels.graph import aside, capture

_MOST_GRAPHS = 256  # shapes, of which the least recently used goes


class _Graphs:
    """A forward and a backward pass, which leaves the parameters' gradients in `gradients`."""

    def __init__(
        self, model: nn.Module, batch: ScoreBatch, gradients: list[Tensor], beside: torch.cuda.CUDAGraph | None
    ) -> None:
        # Aliases, since an engine has hooks on the parameters themselves.
        trained = {name: x.detach().requires_grad_() for name, x in model.named_parameters() if x.requires_grad}
        self.inputs, self.gradients, device = inputs_of(batch)[0], gradients, batch.targets_N.device
        self.seeds = [torch.zeros_like(batch.targets_N, dtype=torch.float32) for _ in range(2)]

        def forward() -> TokenScores:
            return functional_call(model, trained, (batch,), tie_weights=False)

        def backward(scores: TokenScores) -> None:
            with torch.autocast(device.type, enabled=False):
                found = torch.autograd.grad([scores.logp_N, scores.mean_logp_N], list(trained.values()), self.seeds)
                torch._foreach_copy_(gradients, found)

        # Dropout must not depend on whether a shape is new.
        with torch.random.fork_rng([device]), aside(device):
            backward(forward())
            self.forward, scores = capture(forward, beside)
            self.backward, _ = capture(lambda: backward(scores), self.forward)
        self.outputs, self.frozen_source_MD = (
            (scores.logp_N.detach(), scores.mean_logp_N.detach()),
            scores.frozen_source_MD,
        )


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graphs: _Graphs, *trained: Tensor) -> tuple[Tensor, ...]:
        ctx.graphs = graphs
        graphs.forward.replay()
        return tuple(x.clone() for x in graphs.outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        torch._foreach_copy_(ctx.graphs.seeds, seeds)
        ctx.graphs.backward.replay()
        return None, *ctx.graphs.gradients  # which autograd copies, since they are still referred to


class Passes(nn.Module):
    """The autocast is in here because DeepSpeed switches off one around it, and its own modes will not do: `bf16` and
    `fp16` clone the master weights from rounded ones, and `torch_autocast` clips float16 gradients before it has
    removed the loss scale.

    All graphs share their memory, so a backward pass must come before the next forward pass.
    """

    def __init__(self, model: nn.Module, autocast: Callable[[], torch.autocast]) -> None:
        super().__init__()
        self.model, self._autocast = model, autocast
        self._graphs: dict[tuple[int, ...], _Graphs] = {}

    def forward(self, batch: ScoreBatch) -> TokenScores:
        with self._autocast():
            return self._replayed(batch) if batch.is_padded else self.model(batch)

    def _replayed(self, batch: ScoreBatch) -> TokenScores:
        (inputs, shapes), known = inputs_of(batch), self._graphs
        trained = [x for x in self.model.parameters() if x.requires_grad]
        if graphs := known.pop(shapes, None):
            torch._foreach_copy_(graphs.inputs, inputs)
        elif other := next(iter(known.values()), None):
            graphs = _Graphs(self.model, batch, other.gradients, other.forward)
        else:
            graphs = _Graphs(self.model, batch, list(map(torch.empty_like, trained)), None)
        known[shapes] = graphs
        if len(known) > _MOST_GRAPHS:
            del known[next(iter(known))]
        logp_N, mean_logp_N = _Replay.apply(graphs, *trained)
        return TokenScores(logp_N, mean_logp_N, frozen_source_MD=graphs.frozen_source_MD)
