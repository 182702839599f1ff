"""Where an update's documents get their candidates from."""

from collections.abc import Sequence
from dataclasses import replace

from segre_dist.data.pool import Pool
from segre_dist.objectives.base import Example
from segre_dist.train.stage import Stage


class Examples:
    """From the stored pool, if the objective has one."""

    def __init__(self, stage: Stage, pool: Pool | None) -> None:
        self._stage, self._pool = stage, pool

    def of(self, document: int) -> Example:
        corpus, pool = self._stage.train, self._pool
        example = Example(corpus.source(document).tokens, corpus.reference(document))
        if pool is None:
            return example
        notes = {name: pool.note(key, document) for name, key in self._stage.note_keys.items()}
        return replace(example, candidates=pool.candidates(document), notes=notes)

    def for_step(self, step: int, documents: Sequence[int]) -> list[Example]:
        return [self.of(document) for document in documents]

    def for_rehearsal(self, documents: Sequence[int]) -> list[Example]:
        return [self.of(document) for document in documents]

    def after_update(self) -> None:
        pass
