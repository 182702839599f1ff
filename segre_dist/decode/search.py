"""The settings of a search, and which tokens they let a beam take next."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from segre_dist.config import Candidates, CandidatesConfig, DecodeOptions, Judge, Mbr, Reviser, Stock
from segre_dist.data.tokenizer import SpecialTokens
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_kernels.backend import upload

# For checkpoints that name no limit. The 20 tokens of `transformers` would cut most summaries short.
DEFAULT_MAX_LENGTH = 128

# Generation settings that would change the text and that this search lacks, with the value that turns each off.
_UNSUPPORTED: dict[str, Any] = {
    "do_sample": False,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "encoder_no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "renormalize_logits": False,
    "bad_words_ids": None,
    "force_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "sequence_bias": None,
    "exponential_decay_length_penalty": None,
}

_STOCK_NAMES = {
    own: x.name for own, field in DecodeOptions.model_fields.items() for x in field.metadata if isinstance(x, Stock)
}
_STOCK_NAMES["early_stopping"] = "early_stopping"
_STORED_AS = {own: own for own in DecodeOptions.model_fields} | _STOCK_NAMES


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
    is_sampling: bool = False  # then each beam is a sample

    @classmethod
    def of(cls, pretrained: ModelFolder, options: DecodeOptions) -> Self:
        """Each option is the user's where given, else the checkpoint's, else the default above."""
        stored: dict[str, Any] = {"max_length": min(DEFAULT_MAX_LENGTH, pretrained.positions)}
        stored["reviser"] = "generate" if pretrained.stored.revises else "edit"
        stored |= {key: value for key, value in pretrained.generation.items() if value is not None}
        for key, off in _UNSUPPORTED.items():
            if stored.get(key) not in (None, off, []):
                raise UserError(
                    f"The generation config of {pretrained.name} sets {key}={stored[key]}, which this search does not "
                    "support. Remove it from generation_config.json."
                )
        for end in ("min", "max"):
            if stored.get(f"{end}_new_tokens") is not None:
                stored[f"{end}_length"] = stored[f"{end}_new_tokens"] + 1
        found = {own: stored[stock] for own, stock in _STORED_AS.items() if stock in stored}
        if options.min_length is not None or options.no_repeat_ngram is not None:
            found["edits_keep_limits"] = True
        search = cls(**found | options.model_dump(include=set(DecodeOptions.model_fields), exclude_none=True))
        pretrained.check_length("max_length", search.max_length)
        if search.mbr in ("beams", "diverse") and search.beams < 3:
            raise UserError(f"mbr={search.mbr} needs at least 3 beams, since 2 texts agree with each other equally.")
        return replace(search, groups=search.beams, diversity_penalty=1.0) if search.mbr == "diverse" else search

    def for_candidates(self, config: CandidatesConfig) -> Self:
        """The diverse search or the sampling, with the same lengths and blocking."""
        plain = replace(self, mbr="off", revisions=0, candidates=None)
        if config.method == "sample":
            return plain.for_samples(config.count)
        return replace(plain, beams=config.count, groups=config.group_count, diversity_penalty=config.diversity_penalty)

    def for_samples(self, count: int | None = None) -> Self:
        return replace(self, beams=count or self.samples, groups=1, diversity_penalty=0.0, is_sampling=True)

    @property
    def edits(self) -> bool:
        return self.revisions > 0 and self.reviser == "edit"

    @property
    def reads_drafts(self) -> bool:
        """Whether it needs the second encoder."""
        return self.revisions > 0 and (self.reviser == "generate" or self.judge == "source+draft")

    @property
    def draws_samples(self) -> bool:
        return self.is_sampling or self.edits or "samples" in (self.mbr, self.candidates)

    def outside_limits(self, tokens: int) -> int:
        """By how much a text of so many tokens after the start token is too short or too long."""
        return max(min(self.min_length, self.max_length - 1) - tokens, tokens + 1 - self.max_length, 0)

    def unused_options(self) -> list[str]:
        sampling = ["samples", "temperature", "top_p", "epsilon", "seed"] * (not self.draws_samples)
        return sampling + ["reviser"] * (not self.revisions) + ["judge", "edits_keep_limits"] * (not self.edits)

    def is_at_limit(self, tokens: int) -> bool:
        """Whether a text of so many tokens after the start token can grow no further."""
        return tokens == self.max_length - 1

    def generation_config(self) -> dict[str, Any]:
        """For `transformers`, which refuses to save beam settings beside a single beam."""
        unused = ("length_penalty", "early_stopping") if self.beams == 1 else ()
        return {stock: getattr(self, own) for own, stock in _STOCK_NAMES.items() if own not in unused}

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
        used = f", {self.samples} {drawn}" if self.draws_samples and not self.is_sampling else ""
        texts = f"{self.beams} {drawn if self.is_sampling else 'beams'}{groups}"
        return f"{texts}, {lengths}{blocking}{selection}{edits}{used}"


class Shortlist(NamedTuple):
    """The best W next tokens of each of N beams."""

    tokens_NW: Tensor
    gain_NW: Tensor  # what each adds to the beam's score; -inf if it is not allowed
    logp_NW: Tensor  # the model's own log-probability, which differs from the gain for a forced token
    free_1: Tensor  # False where the token is forced


class Rules:
    """Looks the length up on the device, so that a graph can replay any step."""

    def __init__(self, search: Search, special: SpecialTokens, width: int, device: torch.device) -> None:
        self._size, self._special, self._width = search.no_repeat_ngram, special, width
        forced_T = np.full(search.max_length, -1)
        for length, token in ((1, special.forced_first), (search.max_length - 1, special.forced_last)):
            forced_T[length] = forced_T[length] if token is None else token
        self._forced_T, self._place_T = upload(forced_T, device), torch.arange(search.max_length, device=device)
        self._end_T = torch.where(self._place_T < search.min_length, -torch.inf, 0.0)
        self._first_W = torch.arange(width, device=device) == 0
        self._only_W = torch.where(self._first_W, 0.0, -torch.inf)

    def shortlist(self, logp_NV: Tensor, tokens_NT: Tensor, length_1: Tensor) -> Shortlist:
        """Each beam so far is the first `length_1` of `tokens_NT`, from the start token. Overwrites `logp_NV`."""
        special, size, forced_1 = self._special, self._size, self._forced_T[length_1]
        free_1, forced_N1 = forced_1 < 0, logp_NV.index_select(1, forced_1.clamp(min=0))
        if 0 < size <= tokens_NT.shape[1]:
            grams_NGT, last_1 = tokens_NT.unfold(1, size, 1), length_1 - size
            tail_NT = tokens_NT.index_select(1, (last_1 + self._place_T[1:size]).clamp(min=0))
            repeats_NG = (grams_NGT[..., :-1] == tail_NT[:, None]).all(2) & (
                self._place_T[: grams_NGT.shape[1]] <= last_1
            )
            logp_NV.scatter_add_(1, grams_NGT[..., -1], torch.where(repeats_NG, -torch.inf, 0.0))
        logp_NV[:, special.eos].add_(self._end_T[length_1])
        if special.unknown is not None:  # the likeliest word of all, and a model would write little else
            logp_NV[:, special.unknown].fill_(-torch.inf)
        gain_NW, tokens_NW = logp_NV.topk(self._width)
        tokens_NW = tokens_NW.where(free_1, forced_1.where(self._first_W, special.pad))
        return Shortlist(tokens_NW, gain_NW.where(free_1, self._only_W), gain_NW.where(free_1, forced_N1), free_1)
