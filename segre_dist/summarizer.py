"""The public interface for writing summaries."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain, repeat, tee
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from segre_dist.config import DecodeOptions, Truncation
from segre_dist.data.tokenizer import Text
from segre_dist.decode.encoded import batch_size
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.mbr import most_agreed
from segre_dist.decode.revise import draft_and_revise
from segre_dist.decode.search import Search
from segre_dist.decode.stepping import Hypothesis
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.model.precision import default_device, resolve_dtype
from segre_dist.recipe import checked
from segre_dist.selfcheck import check_device


@dataclass(frozen=True)
class Version:
    """A draft or a revision."""

    text: str
    tokens: list[int]  # from the first token to the end token, without the decoder's start token
    logprobs: list[float]  # the model's own, one for each token, with no penalty applied


@dataclass(frozen=True)
class Candidate(Version):
    """A finished beam or a sample."""

    score: float  # its log-probability without forced tokens, over its length to the power of the length penalty


@dataclass(frozen=True)
class Summary:
    versions: list[Version]  # the draft, then each revision up to the first that changed nothing
    truncated: bool  # whether the document, or a given draft, was cut to the model's limit
    chosen: int = -1  # the version that is the result: the last, unless minimum Bayes risk chose among them
    candidates: list[Candidate] = field(default_factory=list)  # if they were asked for

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`."""
        versions, candidates = fields["versions"], fields.get("candidates", [])
        return cls(
            [Version(**x) for x in versions],
            fields["truncated"],
            fields["chosen"],
            [Candidate(**x) for x in candidates],
        )

    @property
    def text(self) -> str:
        return self.versions[self.chosen].text

    def after(self, revisions: int) -> Version:
        """The version after so many revisions, also where revising stopped early."""
        return self.versions[min(revisions, len(self.versions) - 1)]

    def row(self, id: str | int, document: str, reference: str | list[str] | None) -> dict[str, Any]:
        """As a row of a predictions file."""
        given = {} if reference is None else {"reference": reference}
        found = {"versions": list(map(asdict, self.versions)), "truncated": self.truncated}
        found |= {"candidates": list(map(asdict, self.candidates))} if self.candidates else {}
        return {"id": id, "document": document, "prediction": self.text, **given, **found}


class _Input(NamedTuple):
    document: str
    source: Text
    draft: str | None = None
    draft_tokens: Text | None = None


class Summarizer:
    def __init__(self, model: InferenceModel) -> None:
        self._model = model

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        dtype: str = "auto",
        device: str | torch.device | None = None,
        truncation: Truncation | None = None,
        *,
        max_source_length: int | None = None,
        prefix: str | None = None,
        source_language: str | None = None,
        target_language: str | None = None,
    ) -> Self:
        """Loads a trained model or any BART, mBART, PEGASUS, T5 or LoRA adapter, from a folder or the hub.

        `dtype` is "float32", "bfloat16", "int8" on a CPU, or "auto" for bfloat16 where the hardware has it.
        `truncation` keeps a long document's "head" or "head_tail", or reads it in "chunks". It and the rest default to
        the model's.
        """
        pretrained = ModelFolder.open(name).reading(truncation, max_source_length, prefix)
        return cls.load(pretrained.in_languages(source_language, target_language), dtype, device)

    @classmethod
    def load(cls, pretrained: ModelFolder, dtype: str = "auto", device: str | torch.device | None = None) -> Self:
        device = default_device() if device is None else torch.device(device)
        check_device(pretrained, device, resolve_dtype(dtype, device))
        return cls(InferenceModel.load(pretrained, dtype, device))

    def batch_size(self, search: Search) -> int:
        """How many documents `stream` decodes at a time."""
        return batch_size(self._model, search)

    def summarize(
        self, documents: Iterable[str], *, drafts: Iterable[str | None] | None = None, **options: Any
    ) -> list[Summary]:
        """One summary for each document, in order.

        `options` are those of `segre summarize`, such as `beams` and `revisions`, and default to the checkpoint's.
        `drafts` has, for each document, another system's summary to revise, or None.
        """
        if isinstance(documents, str):
            raise UserError("summarize takes a list of documents. For a single one, call summarize([text]).")
        documents = list(documents)
        for index, document in enumerate(documents):
            if not isinstance(document, str) or not document.strip():
                raise UserError(f"Document {index} is blank or not text.")
        given_drafts = [None] * len(documents) if drafts is None else list(drafts)
        if isinstance(drafts, str) or len(given_drafts) != len(documents):
            raise UserError(f"drafts must be a list with a text or None for each of the {len(documents)} documents.")
        search = Search.of(self._model.pretrained, checked(DecodeOptions, options))
        return list(self.stream(documents, search, given_drafts))

    def stream(self, documents: Iterable[str], search: Search, drafts: Iterable[str | None] = ()) -> Iterator[Summary]:
        """Yields summaries as their batches finish, and reads only one batch ahead."""
        inputs, for_sources, for_drafts = tee(map(self._input, documents, chain(drafts, repeat(None))), 3)
        sources, given = (one.source.tokens for one in for_sources), (one.draft_tokens for one in for_drafts)
        results = draft_and_revise(self._model, sources, search, given)
        for (versions, candidates), one in zip(results, inputs, strict=True):
            yield replace(
                self._summary(one, versions, search), candidates=[self._candidate(one, x) for x in candidates]
            )

    def _input(self, document: str, draft: str | None) -> _Input:
        pretrained = self._model.pretrained
        limit, positions = pretrained.tokenizer.max_source_length, pretrained.positions
        [source] = pretrained.tokenizer.encode([document], limit)
        if draft is None or not draft.strip():
            return _Input(document, source)
        return _Input(
            document, source, draft, *pretrained.tokenizer.encode_summaries([draft], positions, [document], limit)
        )

    def _candidate(self, given: _Input, one: Hypothesis) -> Candidate:
        text = self._model.pretrained.tokenizer.decode(one.text.tokens, given.document)
        return Candidate(text, one.text.tokens.tolist(), one.logprobs, one.score)

    def _summary(self, given: _Input, hypotheses: Sequence[Hypothesis], search: Search) -> Summary:
        pretrained, tokens = self._model.pretrained, [one.text.tokens for one in hypotheses]
        texts = [pretrained.tokenizer.decode(ids, given.document) for ids in tokens]
        if given.draft is not None:  # as it was written, which its tokens may not give back
            texts[0] = given.draft
        versions = [
            Version(text, one.text.tokens.tolist(), one.logprobs) for text, one in zip(texts, hypotheses, strict=True)
        ]
        chosen = -1 - most_agreed(tokens[::-1], pretrained.special) if search.mbr == "versions" else -1
        return Summary(versions, given.source.cut or bool(given.draft_tokens and given.draft_tokens.cut), chosen)
