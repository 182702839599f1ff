"""The interface between the training loop and whatever holds the trained model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from segre_dist.config import TrainConfig
from segre_dist.model.batch import ScoreBatch
from segre_dist.model.flat import holders, slices
from segre_dist.model.lora import frozen
from segre_dist.model.seq2seq import TokenScores
from segre_dist.parallel.passes import Passes
from segre_dist.parallel.world import World

Slot = Literal["weight", "exp_avg", "exp_avg_sq"]
MOMENTS: tuple[Slot, ...] = ("exp_avg", "exp_avg_sq")

_FIRST_LOSS_SCALE = 2.0**16


def exchanged_as(dtype: torch.dtype) -> torch.dtype:
    """The type in which ranks send gradients. A sum in float16 could overflow where no rank's own gradient does."""
    return dtype if dtype == torch.bfloat16 else torch.float32


class Engine(ABC):
    """Owns the trained model, its optimizer and its precision. Weights are fp32, and matmuls run under autocast.

    Every method may be a collective: all ranks call them in the same order.
    """

    def __init__(self, model: nn.Module, config: TrainConfig, dtype: torch.dtype, world: World) -> None:
        self.dtype, self.world = dtype, world
        # Keeps small float16 gradients from vanishing. The engine applies and removes it; the loop adapts it.
        self.loss_scale = _FIRST_LOSS_SCALE if dtype == torch.float16 else 1.0
        self._slices, self._holders, self._passes = slices(model), holders(model), Passes(model, self.autocast)
        self._frozen = frozen(model)
        self._gathered: dict[tuple[str, Slot], Tensor] = {}
        self._updates = 0
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = [
            {
                "params": [parameter for parameter in trained if parameter.dim() > 1],
                "weight_decay": config.weight_decay,
            },
            {"params": [parameter for parameter in trained if parameter.dim() == 1], "weight_decay": 0.0},
        ]
        groups = [group for group in groups if group["params"]]
        self._optimizer = (
            self._apex(groups) if config.optimizer == "apex" else torch.optim.AdamW(groups, lr=0.0, fused=True)
        )

    def _apex(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        from apex.optimizers import FusedAdam

        def count(optimizer: torch.optim.Optimizer, *_: Any) -> None:
            # It counts its calls in each group, and ZeRO-3 makes several of them for one update.
            for group in optimizer.param_groups:
                group["step"] = self._updates

        optimizer = FusedAdam(groups, lr=0.0, adam_w_mode=True)
        optimizer.register_step_pre_hook(count)
        return optimizer

    def names(self, slot: Slot = "weight") -> list[str]:
        """Frozen parameters and buffers have a weight but no moments."""
        return [name for name, one in self._slices.items() if slot == "weight" or one.is_trained]

    def autocast(self) -> torch.autocast:
        """A graph must hold its own casts, so a GPU caches none."""
        kind = self.world.device.type
        return torch.autocast(kind, self.dtype, self.dtype != torch.float32, cache_enabled=kind == "cpu")

    def step(self, rate: float) -> float | None:
        """Clips, updates and clears the gradients, and returns their norm before clipping. If they are not finite,
        it only clears them and returns None."""
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._gathered.clear()
        norm = self._step()
        self._updates += norm is not None
        return norm

    def set_updates(self, updates: int) -> None:
        """Sets the count that Adam's bias correction uses."""
        self._updates = updates
        for state in self._optimizer.state.values():
            if "step" in state:
                state["step"].fill_(updates)

    @abstractmethod
    def forward(self, batch: ScoreBatch, is_last: bool = True) -> TokenScores:
        """The step follows the last micro-batch. An engine that gathers weights inside a pass takes no padded one."""

    @abstractmethod
    def backward(self, loss: Tensor) -> None:
        """Adds to the update's gradient, which is the plain sum over all calls on all ranks."""

    @abstractmethod
    def _step(self) -> float | None: ...

    def read(self, name: str, slot: Slot = "weight") -> Tensor:
        """The whole fp32 tensor. It may be the engine's own memory, so callers copy what they keep.

        A block is gathered once for as long as its tensors are read in a row.
        """
        if name in self._frozen:
            return self._frozen[name]
        one, gathered = self._slices[name], self._gathered
        if (key := (one.holder, slot)) not in gathered:
            if len(gathered) > 1:
                del gathered[next(iter(gathered))]
            gathered[key] = self._gather(self._holders[one.holder], slot)
        return one.of(gathered[key])

    def write_moments(self, slot: Slot, read: Callable[[str], Tensor]) -> None:
        """After a first `step`. Weights are never written: the model comes with them."""
        self._gathered.clear()
        for holder in dict.fromkeys(self._slices[name].holder for name in self.names(slot)):
            own = sorted((one.start, name, one) for name, one in self._slices.items() if one.holder == holder)
            parts = [read(name) if one.is_trained else torch.zeros(one.shape) for _, name, one in own]
            self._scatter(self._holders[holder], slot, torch.cat([x.flatten() for x in parts]).to(self.world.device))

    @abstractmethod
    def _gather(self, holder: Tensor, slot: Slot) -> Tensor: ...

    @abstractmethod
    def _scatter(self, holder: Tensor, slot: Slot, values: Tensor) -> None:
        """`values` are the whole moment, in one dimension."""

    def close(self) -> None:
        """Frees what the garbage collector would not."""
