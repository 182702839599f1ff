"""The loop that beam search and sampling share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from segre_dist.data.tokenizer import Text
from segre_dist.decode.search import Search
from segre_dist.decode.steppers import ShrinkingStepper, StaticStepper, Stepper
from segre_kernels.graph import replayable


@dataclass(frozen=True)
class Hypothesis:
    text: Text
    logprobs: list[float]  # the model's own, one for each token
    score: float  # what search ranked it by, with its length and diversity penalties


class Decoding(ABC):
    """A step changes the tensors of `state` in place. Each has a row for each document."""

    state: list[Tensor]

    def __init__(self, model: Stepper, search: Search) -> None:
        self._model, self._search = model, search
        self._length_1 = torch.ones(1, dtype=torch.long, device=model.device)  # the start token counts

    @abstractmethod
    def _step(self, seen: int) -> Tensor:
        """Adds a token, looking at no more than `seen` earlier ones, and says which documents are done."""

    @abstractmethod
    def _results(self, state: list[Tensor]) -> list[list[Hypothesis]]: ...

    def run(self) -> list[list[Hypothesis]]:
        model = self._model
        return self._replaying(model) if isinstance(model, StaticStepper) else self._shrinking(model)

    def _shrinking(self, model: ShrinkingStepper) -> list[list[Hypothesis]]:
        """A document that is done leaves the batch."""
        active_B, results = torch.arange(len(self.state[0]), device=model.device), dict[int, list[Hypothesis]]()
        for length in range(1, self._search.max_length):
            done_B = self._step(length)
            self._length_1 += 1
            if done_B.any():
                found = self._results([x[done_B] for x in self.state])
                results.update(zip(active_B[done_B].tolist(), found, strict=True))
                if not len(staying := (~done_B).nonzero()[:, 0]):
                    break
                self.state, active_B = [x[staying] for x in self.state], active_B[staying]
                model.keep(staying)
        return [results[document] for document in range(len(results))]

    def _replaying(self, model: StaticStepper) -> list[list[Hypothesis]]:
        """Nothing changes its shape, so on a GPU a whole step is one launch."""

        def step() -> Tensor:
            done_B = self._step(self._search.max_length)
            self._length_1 += 1
            model.mute(done_B)
            return done_B.all()

        replay = replayable(step, model.device)
        for _ in range(1, self._search.max_length):
            if replay():
                break
        return self._results(self.state)
