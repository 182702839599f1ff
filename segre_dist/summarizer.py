"""The public interface for writing summaries."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import tee
from pathlib import Path
from typing import Any, Self

import torch

from segre_dist.config import DecodeOptions
from segre_dist.data.tokenizer import Text
from segre_dist.decode.frozen import FrozenModel
from segre_dist.decode.revise import draft_and_revise
from segre_dist.decode.settings import Search
from segre_dist.errors import UserError
from segre_dist.model.precision import default_device
from segre_dist.model.pretrained import Pretrained
from segre_dist.recipe import checked


@dataclass(frozen=True)
class Version:
    """A draft or a revision."""

    text: str
    tokens: list[int]  # from the first token to the end token, without the decoder's start token
    logprobs: list[float]  # the model's own, one for each token, with no penalty applied


@dataclass(frozen=True)
class Summary:
    versions: list[Version]  # the draft, then each revision up to the first that changed nothing
    truncated: bool  # whether the document was cut to the model's limit

    @property
    def text(self) -> str:
        return self.versions[-1].text

    def after(self, revisions: int) -> Version:
        """The version after so many revisions, also where revising stopped early."""
        return self.versions[min(revisions, len(self.versions) - 1)]

    def row(self, id: str | int, document: str, reference: str | list[str] | None) -> dict[str, Any]:
        """As a row of a predictions file."""
        given = {} if reference is None else {"reference": reference}
        return {"id": id, "document": document, "prediction": self.text, **given, **asdict(self)}


class Summarizer:
    def __init__(self, model: FrozenModel) -> None:
        self._model = model

    @classmethod
    def from_pretrained(cls, name: str | Path, dtype: str = "auto", device: str | torch.device | None = None) -> Self:
        """Loads a trained model or any BART checkpoint, from a folder or the hub.

        `dtype` is "float32", "bfloat16", or "auto" for bfloat16 where the hardware has it.
        """
        return cls.load(Pretrained.open(name), dtype, device)

    @classmethod
    def load(cls, pretrained: Pretrained, dtype: str = "auto", device: str | torch.device | None = None) -> Self:
        device = default_device() if device is None else torch.device(device)
        return cls(FrozenModel.load(pretrained, dtype, device))

    def summarize(
        self,
        documents: Iterable[str],
        *,
        beams: int | None = None,
        revisions: int | None = None,
        min_length: int | None = None,
        max_length: int | None = None,
        length_penalty: float | None = None,
        no_repeat_ngram: int | None = None,
        batch_size: int | None = None,
    ) -> list[Summary]:
        """One summary for each document, in order. What is not given comes from the checkpoint."""
        if isinstance(documents, str):
            raise UserError("summarize takes a list of documents. For a single one, call summarize([text]).")
        documents = list(documents)
        for index, document in enumerate(documents):
            if not isinstance(document, str) or not document.strip():
                raise UserError(f"Document {index} is blank or not text.")
        if batch_size is not None and batch_size < 1:
            raise UserError(f"batch_size must be at least 1, not {batch_size}.")
        given = {
            "beams": beams,
            "revisions": revisions,
            "min_length": min_length,
            "max_length": max_length,
            "length_penalty": length_penalty,
            "no_repeat_ngram": no_repeat_ngram,
        }
        pretrained, options = self._model.pretrained, checked(DecodeOptions, given)
        return list(self.stream(documents, Search.of(pretrained, options), options.revisions, batch_size))

    def stream(
        self, documents: Iterable[str], search: Search, revisions: int | None, batch_size: int | None = None
    ) -> Iterator[Summary]:
        """Yields summaries as their batches finish, and reads only one batch ahead."""
        pretrained = self._model.pretrained
        tokenizer, extras = pretrained.tokenizer, pretrained.extras
        sources: Iterator[Text] = (tokenizer.encode([document], extras.max_source_length)[0] for document in documents)
        sources, ahead = tee(sources)
        revisions = extras.revisions if revisions is None else revisions
        results = draft_and_revise(self._model, (source.tokens for source in ahead), search, revisions, batch_size)
        for hypotheses, source in zip(results, sources, strict=True):
            versions = [
                Version(tokenizer.decode(one.text.tokens), one.text.tokens.tolist(), one.logprobs) for one in hypotheses
            ]
            yield Summary(versions, source.cut)
