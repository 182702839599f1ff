"""The decoding options. Each is a setting, a flag of `segre summarize` and a keyword of `Summarizer`."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from segre_dist.config.section import HASHED, NOTHING, Affects, Section

Mbr = Literal["off", "versions", "beams", "diverse", "samples"]
Reviser = Literal["edit", "generate"]
Judge = Literal["source", "source+draft"]
Candidates = Literal["beams", "samples"]

_DECODED = Affects("validation", "predictions")


class Stock(NamedTuple):
    """An option's name in `transformers`, and so in a checkpoint's generation config."""

    name: str


class DecodeOptions(Section):
    """Each means what it does in `transformers`, and defaults to the checkpoint's generation config."""

    affects = Affects("candidates", "validation", "predictions")

    beams: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, Stock("num_beams"), _DECODED] = None
    """Beam width. Default: the checkpoint's."""
    revisions: Annotated[NonNegativeInt | None, _DECODED] = None
    """Most revisions of a draft. Default: the number that validation chose, and 0 for a plain BART."""
    reviser: Annotated[Reviser | None, _DECODED] = None
    """A revision is a sentence `edit`, or a search (`generate`). Default: validation's choice, or else `edit`."""
    judge: Annotated[Judge | None, _DECODED] = None
    """Edits are scored given the `source`, or by the second encoder on `source+draft`. Default: validation's choice."""
    edits_keep_limits: Annotated[bool | None, _DECODED] = None
    """Whether edits obey `min_length` and `no_repeat_ngram` as search does. Default: if you set one of those."""
    min_length: Annotated[NonNegativeInt | None, Stock("min_length")] = None
    """Fewest tokens before the end token, the decoder's start token included. Default: the checkpoint's."""
    max_length: Annotated[Annotated[int, Field(ge=2)] | None, Stock("max_length")] = None
    """Most tokens, the start and end tokens included. Default: the checkpoint's, or 128 if it has none."""
    length_penalty: Annotated[Annotated[float, Field(ge=-10, le=10)] | None, Stock("length_penalty")] = None
    """A finished beam's score is divided by its length to this power. Default: the checkpoint's."""
    no_repeat_ngram: Annotated[NonNegativeInt | None, Stock("no_repeat_ngram_size")] = None
    """No n-gram of this size may repeat; 0 turns that off. Default: the checkpoint's."""
    repetition_penalty: Annotated[Annotated[float, Field(ge=0.1, le=100)] | None, Stock("repetition_penalty")] = None
    """Above 1, a token that the text already has becomes less likely. Default: the checkpoint's."""
    sample: Annotated[bool | None, Stock("do_sample"), _DECODED] = None
    """Draw the draft as one sample, in place of a search. Default: the checkpoint's."""
    drop_unsupported: Annotated[bool | None, NOTHING] = None
    """Decode without the checkpoint's generation settings that this search lacks. Otherwise they are an error."""
    mbr: Annotated[Mbr | None, _DECODED] = None
    """Keep the text that agrees most with the other `versions`, `beams` or `diverse` beams, or with the `samples`."""
    samples: Annotated[Annotated[int, Field(ge=1, le=1024)] | None, _DECODED] = None
    """Samples of each document, for edits, `mbr` and `candidates`. Default: the model's, or 16."""
    temperature: Annotated[float, Field(ge=0.01, le=100)] | None = None
    """Of sampling. Default: the model's, or 1."""
    top_k: NonNegativeInt | None = None
    """Sample among so many likeliest tokens; 0 turns that off. Default: the model's, or 0."""
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """Sample among the likeliest tokens that add up to this probability. Default: the model's, or 1."""
    epsilon: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Never sample a token below this probability. Default: the model's, or 0.02."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    """A document's samples follow from this and from its text. Default: the model's, or 0."""
    candidates: Annotated[Candidates | None, Affects("predictions")] = None
    """Also return the draft's finished `beams`, best first, or the `samples`, with their scores."""
    batch_size: Annotated[PositiveInt | None, NOTHING] = None
    """Documents in one search. Lower it to save memory. Default: up to 32 on a CPU, and what fits on a GPU."""

    @model_validator(mode="after")
    def _lengths_are_ordered(self) -> Self:
        if self.min_length is not None and self.max_length is not None and self.min_length > self.max_length:
            raise ValueError(f"min_length ({self.min_length}) exceeds max_length ({self.max_length})")
        return self


class DecodeConfig(DecodeOptions):
    lengths_from_data: Annotated[bool, HASHED] = False
    """Take the length limits that are not set from the training references: their 5th and 99th percentiles."""
