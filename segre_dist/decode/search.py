"""The settings of a search."""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from pydantic import ValidationError

from segre_dist.config import Candidates, CandidatesConfig, DecodeOptions, Judge, Mbr, Reviser, Stock
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder

# For checkpoints that name no limit. The 20 tokens of `transformers` would cut most summaries short.
DEFAULT_MAX_LENGTH = 128

# Generation settings that would change the text and that this search lacks, with the value that turns each off.
_UNSUPPORTED: dict[str, Any] = {
    **dict.fromkeys(["encoder_repetition_penalty", "num_beam_groups", "guidance_scale"], 1),
    **dict.fromkeys(["encoder_no_repeat_ngram_size", "renormalize_logits", "token_healing", "penalty_alpha"], 0),
    **dict.fromkeys(["force_words_ids", "constraints", "sequence_bias", "exponential_decay_length_penalty"]),
    **dict.fromkeys(["watermarking_config", "dola_layers", "stop_strings", "max_time"]),
}
_UNSUPPORTED_IN_SAMPLING = {"typical_p": 1, "min_p": 0, "top_h": None, "eta_cutoff": 0}
# Settings of a checkpoint that are no option here, by their names in `transformers`.
_OF_CHECKPOINT = {
    "early_stopping": "early_stopping",
    "bad_words": "bad_words_ids",
    "suppressed": "suppress_tokens",
    "suppressed_first": "begin_suppress_tokens",
}
_OF_SAMPLING = {"temperature": "temperature", "top_k": "top_k", "top_p": "top_p", "epsilon": "epsilon_cutoff"}

_STOCK_NAMES = {
    own: x.name for own, field in DecodeOptions.model_fields.items() for x in field.metadata if isinstance(x, Stock)
}
_STOCK_NAMES |= _OF_CHECKPOINT
_STORED_AS = {own: own for own in DecodeOptions.model_fields if own != "drop_unsupported"} | _STOCK_NAMES


@dataclass(frozen=True)
class Search:
    """Lengths count the decoder's start token, as in `transformers`."""

    beams: int = 1
    min_length: int = 0
    max_length: int = DEFAULT_MAX_LENGTH
    length_penalty: float = 1.0
    no_repeat_ngram: int = 0
    early_stopping: bool | Literal["never"] = False
    groups: int = 1
    diversity_penalty: float = 0.0
    mbr: Mbr = "off"
    batch_size: int | None = None
    revisions: int = 0
    reviser: Reviser = "generate"
    judge: Judge = "source"
    edits_keep_limits: bool = False
    samples: int = 16
    temperature: float = 1.0
    top_p: float = 1.0
    epsilon: float = 0.02
    seed: int = 0
    candidates: Candidates | None = None
    sample: bool = False  # then each beam is a sample
    top_k: int = 0
    repetition_penalty: float = 1.0
    bad_words: tuple[tuple[int, ...], ...] = ()
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()

    @classmethod
    def of(cls, pretrained: ModelFolder, options: DecodeOptions) -> Self:
        """Each option is the user's where given, else the checkpoint's, else the default above."""
        found, stored = _stored_settings(pretrained), pretrained.generation
        if options.min_length is not None or options.no_repeat_ngram is not None:
            found["edits_keep_limits"] = True
        search = cls(**found | options.model_dump(include=set(_STORED_AS), exclude_none=True))
        for key, off in (_UNSUPPORTED | (_UNSUPPORTED_IN_SAMPLING if search.sample else {})).items():
            if stored.get(key) not in (None, off, []) and not options.drop_unsupported:
                raise UserError(
                    f"The generation config of {pretrained.name} sets {key}={stored[key]}, which this search lacks. To "
                    "decode without it, give --drop-unsupported, or decode.drop_unsupported=true in a run."
                )
        if search.sample and search.beams > 1:
            raise UserError(
                f"Sampling within {search.beams} beams is not supported. Give --beams 1 or --no-sample, or in a run "
                "decode.beams=1 or decode.sample=false."
            )
        pretrained.check_length("max_length", search.max_length)
        if search.mbr in ("beams", "diverse") and search.beams < 3:
            raise UserError(f"mbr={search.mbr} needs at least 3 beams, since 2 texts agree with each other equally.")
        return replace(search, groups=search.beams, diversity_penalty=1.0) if search.mbr == "diverse" else search

    def for_candidates(self, config: CandidatesConfig) -> Self:
        """The diverse search or the sampling, with the same lengths and blocking."""
        plain = replace(self, mbr="off", revisions=0, candidates=None, sample=False)
        if config.method == "sample":
            return plain.for_samples(config.count)
        return replace(plain, beams=config.count, groups=config.group_count, diversity_penalty=config.diversity_penalty)

    def for_samples(self, count: int | None = None) -> Self:
        return replace(self, beams=count or self.samples, groups=1, diversity_penalty=0.0, sample=True)

    @property
    def edits(self) -> bool:
        return self.revisions > 0 and self.reviser == "edit"

    @property
    def reads_drafts(self) -> bool:
        """Whether it needs the second encoder."""
        return self.revisions > 0 and (self.reviser == "generate" or self.judge == "source+draft")

    @property
    def draws_samples(self) -> bool:
        return self.sample or self.draws_more_samples

    @property
    def draws_more_samples(self) -> bool:
        """Beside its own beams or samples."""
        return self.edits or "samples" in (self.mbr, self.candidates)

    def outside_limits(self, tokens: int) -> int:
        """By how much a text of so many tokens after the start token is too short or too long."""
        return max(min(self.min_length, self.max_length - 1) - tokens, tokens + 1 - self.max_length, 0)

    def unused_options(self) -> list[str]:
        sampling = ["samples", "seed", *_OF_SAMPLING] * (not self.draws_samples)
        return sampling + ["reviser"] * (not self.revisions) + ["judge", "edits_keep_limits"] * (not self.edits)

    def is_at_limit(self, tokens: int) -> bool:
        """Whether a text of so many tokens after the start token can grow no further."""
        return tokens == self.max_length - 1

    def generation_config(self) -> dict[str, Any]:
        """For `transformers`, which refuses to save beam settings beside a single beam."""
        unused = ("length_penalty", "early_stopping") if self.beams == 1 else ()
        names = _STOCK_NAMES | (_OF_SAMPLING if self.sample else {})
        values = {stock: getattr(self, own) for own, stock in names.items() if own not in unused}
        return {key: json.loads(json.dumps(x)) for key, x in values.items() if x != ()}

    def of_checkpoint(self) -> dict[str, Any]:
        """The settings that are no option, as JSON has them."""
        return json.loads(json.dumps({own: getattr(self, own) for own in _OF_CHECKPOINT}))

    def own_options(self) -> dict[str, Any]:
        """The rest of what a model remembers."""
        return {own: getattr(self, own) for own in _STORED_AS if own not in (*_STOCK_NAMES, "batch_size", "candidates")}

    def __str__(self) -> str:
        groups = f" in {self.groups} groups (diversity penalty {self.diversity_penalty:g})" if self.groups > 1 else ""
        blocking = f", no repeated {self.no_repeat_ngram}-gram" if self.no_repeat_ngram else ""
        selection = "" if self.mbr == "off" else f", minimum Bayes risk ({self.mbr})"
        lengths = f"length {self.min_length} to {self.max_length}, length penalty {self.length_penalty:g}"
        drawn = f"samples (temperature {self.temperature:g}, top-p {self.top_p:g}, epsilon {self.epsilon:g})"
        edits = f", edits (at most {self.revisions})" if self.edits else ""
        used = f", {self.samples} {drawn}" if self.draws_more_samples else ""
        texts = f"{self.beams} {drawn if self.sample else 'beams'}{groups}"
        return f"{texts}, {lengths}{blocking}{selection}{edits}{used}"


def _stored_settings(pretrained: ModelFolder) -> dict[str, Any]:
    """By our names."""
    stored: dict[str, Any] = {"max_length": min(DEFAULT_MAX_LENGTH, pretrained.positions)}
    stored["reviser"] = "generate" if pretrained.stored.revises else "edit"
    stored |= {key: value for key, value in pretrained.generation.items() if value is not None}
    if "epsilon_cutoff" in stored:
        stored.setdefault("epsilon", stored["epsilon_cutoff"])
    for end in ("min", "max"):
        if isinstance(new := stored.get(f"{end}_new_tokens"), int | float):
            stored[f"{end}_length"] = new + 1
    found = {own: _as_tuples(stored[stock]) for own, stock in _STORED_AS.items() if stock in stored}
    for own in found.keys() & DecodeOptions.model_fields:
        try:
            found[own] = getattr(DecodeOptions.model_validate({own: found[own]}), own)
        except ValidationError as error:
            problem = f"{_STORED_AS[own]}={found[own]}: {error.errors()[0]['msg']}"
            raise UserError(f"The generation config of {pretrained.name} has {problem}.") from None
    return found


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
