"""Draft, then revise."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, repeat

import numpy as np

from segre_dist.config import CandidatesConfig
from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.decode.drafts import joined
from segre_dist.decode.edits import Editor, propose
from segre_dist.decode.encoded import EncodedBatch, batches
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.mbr import expected_overlap, most_agreed
from segre_dist.decode.search import Search
from segre_dist.decode.stepping import Hypothesis

type Hypotheses = list[Hypothesis]


def draft_candidates(inference: InferenceModel, sources: Iterable[Tokens], search: Search) -> Iterator[Hypotheses]:
    """For each source in order, all hypotheses of one search, best first, or its samples."""
    for batch in batches(inference, sources, search):
        yield from EncodedBatch(inference, batch, search).search(range(len(batch)))


def draft_and_revise(
    inference: InferenceModel, sources: Iterable[Tokens], search: Search, drafts: Iterable[Text | None] = ()
) -> Iterator[tuple[Hypotheses, Hypotheses]]:
    """For each source in order, its versions and the candidates that were asked for.

    A revision that equals its input is the last, since the rest would be the same. Where `drafts` has another system's
    text, that is the draft.
    """
    for batch in batches(inference, zip(sources, chain(drafts, repeat(None)), strict=False), search):
        encoded, given = zip(*batch, strict=True)
        yield from _Revising(EncodedBatch(inference, encoded, search), search, given).results()


class _Revising:
    """All that is written from the source alone comes first, since a draft that has been read stays in the memory."""

    def __init__(self, batch: EncodedBatch, search: Search, given: Sequence[Text | None]) -> None:
        self._batch, self._search, self._given = batch, search, given
        self._model, self._all = batch.inference.pretrained, range(len(given))
        wants_beams = search.edits or search.candidates == "beams"
        searched = [one for one in self._all if wants_beams or given[one] is None]
        self._beams = dict(zip(searched, batch.search(searched), strict=True))
        # A minimum length would hide how much the model has to say.
        unbounded = replace(search.for_samples(), min_length=0)
        self._samples = batch.search(self._all, unbounded) if search.edits or search.mbr == "samples" else []
        self._drafts = self._first_versions()

    def results(self) -> Iterator[tuple[Hypotheses, Hypotheses]]:
        candidates, versions, changing = self._candidates(), [[one] for one in self._drafts], list(self._all)
        for _ in range(self._search.revisions):
            last = [versions[one][-1] for one in changing]
            found = self._edited(changing, last) if self._search.edits else self._generated(changing, last)
            for document, version in zip(changing, found, strict=True):
                versions[document].append(version)
            pairs = zip(changing, last, found, strict=True)
            changing = [one for one, old, new in pairs if not np.array_equal(old.text.tokens, new.text.tokens)]
            if not changing:
                break
        return zip(versions, candidates, strict=True)

    def _first_versions(self) -> Hypotheses:
        given = {document: [draft] for document, draft in enumerate(self._given) if draft is not None}
        scored = iter(self._batch.score(list(given), list(given.values())))
        return [next(scored)[0] if one in given else self._best(one, self._beams[one], True) for one in self._all]

    def _candidates(self) -> list[Hypotheses]:
        if self._search.candidates != "samples":
            return [self._beams[one] if self._search.candidates else [] for one in self._all]
        is_the_same = self._samples and not self._search.min_length
        return self._samples if is_the_same else self._batch.search(self._all, self._search.for_samples())

    def _best(self, document: int, beams: Hypotheses, is_draft: bool = False) -> Hypothesis:
        special, search = self._model.special, self._search
        if search.mbr == "samples":
            samples = self._samples[document]
            options = beams + [one for one in samples if is_draft and not search.outside_limits(len(one.text.tokens))]
            texts, drawn = ([special.words(one.text.tokens) for one in found] for found in (options, samples))
            return options[expected_overlap([texts], [drawn], self._batch.inference.device)[0].argmax()]
        agrees = search.mbr in ("beams", "diverse")
        return beams[most_agreed([one.text.tokens for one in beams], special) if agrees else 0]

    @cached_property
    def _editors(self) -> list[Editor]:
        tokenizer, sources = self._model.tokenizer, self._batch.sources
        return [
            Editor(tokenizer, self._search, sources[one], self._drafts[one], self._beams[one], self._samples[one])
            for one in self._all
        ]

    def _edited(self, documents: Sequence[int], last: Hypotheses) -> Hypotheses:
        found = dict(zip(documents, last, strict=True))
        proposed = propose([self._editors[one] for one in documents], self._batch.inference.device)
        judged = {document: own for document, own in zip(documents, proposed, strict=True) if len(own) > 1}
        if judged and self._search.judge == "source+draft":
            self._batch.read(list(judged), [found[one].text.tokens for one in judged])
        scores = self._batch.score(list(judged), [[one.text for one in own] for own in judged.values()])
        for (document, proposals), scored in zip(judged.items(), scores, strict=True):
            found[document] = self._editors[document].choose(proposals, scored) or found[document]
        return list(found.values())

    @cached_property
    def _other_drafts(self) -> list[Hypotheses]:
        """What the second encoder reads beside the last version."""
        count = self._model.spec.drafts - 1
        diverse = self._search.for_candidates(CandidatesConfig(count=max(count, 1)))
        return self._batch.search(self._all, diverse) if count else [[] for _ in self._all]

    def _generated(self, documents: Sequence[int], last: Hypotheses) -> Hypotheses:
        others = ([one.text.tokens for one in self._other_drafts[document]] for document in documents)
        special, positions = self._model.special, self._model.positions
        read = [joined([x.text.tokens, *y], special, positions) for x, y in zip(last, others, strict=True)]
        self._batch.read(documents, read)
        return list(map(self._best, documents, self._batch.search(documents)))
