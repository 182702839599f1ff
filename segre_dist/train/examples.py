"""Where an update's documents get their candidates from: a stored pool, or the model in training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from segre_dist.data.pool import Pool
from segre_dist.data.tokenizer import Text
from segre_dist.decode.encoded import EncodedBatch, batches
from segre_dist.decode.inference import InferenceModel
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import ReadWeight, follow, reader
from segre_dist.objectives.base import Example, Objective, Sample
from segre_dist.parallel.engine import Engine
from segre_dist.parallel.world import StoppedTogether
from segre_dist.store.run_folder import TrainState
from segre_dist.train.stage import Stage


class Examples:
    """From the stored pool, if the objective has one."""

    def __init__(self, stage: Stage, pool: Pool | None) -> None:
        self._stage, self._pool = stage, pool
        self._prepared: dict[int, Example] = {}

    def of(self, document: int) -> Example:
        corpus, pool = self._stage.data.train, self._pool
        example = Example(corpus.source(document).tokens, corpus.reference(document))
        if pool is None:
            return example
        notes = {name: pool.note(key, document) for name, key in self._stage.note_keys.items()}
        return replace(example, candidates=pool.candidates(document), notes=notes)

    def prepare(self, step: int) -> None:
        """Reads that step's documents ahead, while the device is busy with the one before."""
        self._prepared = {document: self.of(document) for document, _ in self._stage.sampler.batch(step)}

    def for_step(self, step: int, documents: Sequence[int]) -> list[Example]:
        return [self._prepared.get(document) or self.of(document) for document in documents]

    def for_rehearsal(self, documents: Sequence[int]) -> list[Example]:
        return [self.of(document) for document in documents]

    def after_update(self) -> None:
        pass


Draws = tuple[int, np.random.Generator, int]  # a document, the generator for its draws in an update, and that update


class OnlineExamples(Examples):
    """Every few updates, the model or its moving average writes the next pools. A checkpoint's state holds them."""

    def __init__(self, stage: Stage, state: TrainState, engine: Engine, objective: Objective) -> None:
        super().__init__(stage, None)
        self._state, self._engine, self._objective = state, engine, objective
        self._settings, pretrained, device = stage.config.candidates, stage.model, engine.world.device
        self._search = stage.search.for_candidates(self._settings)
        notes = stage.objective.notes(stage.config.objective)
        self._notes = {name: note(stage.config.objective, stage.start, device) for name, note in notes.items()}
        self._read: ReadWeight = engine.read
        if self._settings.momentum:
            writer = objective.add_side_model("writer", Seq2Seq, pretrained, engine.read, device)
            self._read = reader(writer)

    def for_step(self, step: int, documents: Sequence[int]) -> list[Example]:
        if not self._state.online:
            self._refresh(step)
        pairs = zip(super().for_step(step, documents), self._state.online.pop(0), strict=True)
        return [_restored(example, row) for example, row in pairs]

    def for_rehearsal(self, documents: Sequence[int]) -> list[Example]:
        """With the reference in the place of each candidate."""
        examples = [self.of(document) for document in documents]
        pools = [replace(one, candidates=[one.reference] * self._settings.count) for one in examples]
        return self._noted(documents, pools)

    def after_update(self) -> None:
        if self._settings.momentum:
            follow(self._objective.side_models["writer"], self._engine.read, self._settings.momentum)

    def _refresh(self, first: int) -> None:
        """Also beyond the last step, so that a run which is made longer is the same run."""
        world, stage = self._engine.world, self._stage
        updates = [stage.sampler.batch(step) for step in range(first, first + (self._settings.refresh_every or 1))]
        documents = [(*draws, step) for step, update in enumerate(updates, first) for draws in update]
        inference = InferenceModel(stage.model, self._read, world.device, self._engine.dtype)
        own = [_stored(example) for example in world.until_stopped(self._write(inference, world.share(documents)))]
        written = list(world.merge(iter(own), len(documents)))
        if len(written) < len(documents):
            raise StoppedTogether
        rows = iter(written)
        self._state.online = [[next(rows) for _ in update] for update in updates]

    def _write(self, inference: InferenceModel, documents: Sequence[Draws]) -> Iterator[Example]:
        for batch in batches(inference, documents, self._search):
            examples = [self.of(index) for index, *_ in batch]
            encoded = EncodedBatch(inference, [one.source for one in examples], self._search)
            seeds = [self._search.seed << 32 | step for *_, step in batch]  # new samples each time it comes
            drafts = encoded.search(range(len(batch)), seeds=seeds)
            examples = [
                replace(one, candidates=[x.text for x in pool]) for one, pool in zip(examples, drafts, strict=True)
            ]
            # Where the objective will score revisions of one of those drafts, the model writes real ones (Eq. 10).
            revised = (
                self._objective.draft_to_revise(one, rng) for one, (_, rng, _) in zip(examples, batch, strict=True)
            )
            if chosen := {place: draft for place, draft in enumerate(revised) if draft is not None}:
                encoded.read(list(chosen), [draft.tokens for draft in chosen.values()])
                pools = encoded.search(list(chosen), seeds=[seeds[place] for place in chosen])
                for (place, draft), pool in zip(chosen.items(), pools, strict=True):
                    examples[place] = replace(examples[place], candidates=[one.text for one in pool], draft=draft)
            yield from self._noted([index for index, *_ in batch], examples)

    def _noted(self, documents: Sequence[int], examples: Sequence[Example]) -> list[Example]:
        corpus, tokenizer = self._stage.data.train, self._stage.model.tokenizer
        pairs, words = zip(documents, examples, strict=True), self._stage.rouge_tokenizer
        samples = [Sample.of(one, corpus, index, tokenizer, words) for index, one in pairs]
        notes = {name: note(samples) for name, note in self._notes.items()}
        return [replace(one, notes={name: x[place] for name, x in notes.items()}) for place, one in enumerate(examples)]


def _stored(example: Example) -> dict[str, Any]:
    return {
        "texts": [[" ".join(map(str, text.tokens)), text.cut] for text in example.written],
        "candidates": len(example.candidates),  # a text after them is their draft
        "notes": {name: values.tolist() for name, values in example.notes.items()},
    }


def _restored(example: Example, row: dict[str, Any]) -> Example:
    texts = [Text(np.array(tokens.split(), np.int32), cut) for tokens, cut in row["texts"]]
    notes = {name: np.array(values, np.float32) for name, values in row["notes"].items()}
    draft = next(iter(texts[row["candidates"] :]), None)
    return replace(example, candidates=texts[: row["candidates"]], draft=draft, notes=notes)
