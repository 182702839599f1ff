"""Hugging Face model folders. The drafting half is a stock model; what we add to it lies in files beside it."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

import torch
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, BartConfig, GenerationConfig, PreTrainedConfig
from transformers.utils import cached_file

from segre_dist.config import Mbr, RevisionMemory, Truncation
from segre_dist.data.tokenizer import SpecialTokens, Tokenizer
from segre_dist.errors import UserError
from segre_dist.model.architecture import (
    STOCK_MODELS,
    copied_unknown,
    has_pointer,
    is_pegasus,
    unknown_word,
    with_pointer,
)
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import fingerprint, initial_pointer, initial_reviser, skeleton
from segre_dist.store.records import check_version

VERSION = 3  # version 2 had neither `drafts` nor `truncation`, and version 1 neither a pointer nor `mbr`
_ADDITIONS = {"reviser": "reviser.safetensors", "pointer": "pointer.safetensors"}


@dataclass(frozen=True)
class Extras:
    """What a model needs beyond BART's own settings. It is stored under "segre" in config.json."""

    max_source_length: int
    revises: bool = False
    revisions: int = 0
    revision_memory: RevisionMemory = "source+draft"
    lowercase: bool = False
    mbr: Mbr = "off"
    drafts: int = 1
    truncation: Truncation = "head"


def _stock_name(name: str) -> str:
    return {"shared": "model.shared.weight", "final_logits_bias": name}.get(name, f"model.{name}")


@dataclass(frozen=True)
class ModelFolder:
    """All that a checkpoint says about itself. Its weights are read only on request."""

    name: str
    config: BartConfig
    generation: Mapping[str, Any]
    stock_tokenizer: Any
    extras: Extras
    stored_additions: frozenset[str] = frozenset()

    @classmethod
    def open(cls, name: str | Path) -> Self:
        path = Path(name).expanduser()
        name = str(path) if path.is_dir() else str(name)
        if path.is_dir() and not (path / "config.json").exists():
            hint = f" Did you mean {path / 'model'}?" if (path / "model").is_dir() else ""
            raise UserError(f"{name} is not a model folder: it has no config.json.{hint}")
        try:
            stored, _ = PreTrainedConfig.get_config_dict(name)
            if (kind := stored.get("model_type")) not in STOCK_MODELS:
                raise UserError(f"{name} is a {kind} model, and only BART and PEGASUS are supported.")
            config, tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        except OSError as error:
            raise UserError(f"{name} is neither a model folder nor a model on the hub: {error}") from error
        if not config.tie_word_embeddings:
            raise UserError(f"{name} has an output layer apart from its embeddings, which is not supported.")
        if tokenizer.vocab_size <= len(tokenizer.all_special_ids):
            raise UserError(f"{name} has no tokenizer files. Save the tokenizer into that folder too.")
        try:
            generation = GenerationConfig.from_pretrained(name)
        except OSError:
            # Older checkpoints keep their decoding settings in config.json, where `transformers` also looks.
            generation = GenerationConfig.from_pretrained(name, config_file_name="config.json")
        extras = dict(stored.get("segre", {"version": VERSION, "max_source_length": config.max_position_embeddings}))
        check_version(extras.pop("version"), VERSION, name)
        additions = {"reviser": extras.get("revises"), "pointer": has_pointer(config)}
        stored_additions = frozenset(name for name, is_stored in additions.items() if is_stored)
        return cls(name, config, generation.to_diff_dict(), tokenizer, Extras(**extras), stored_additions)

    @cached_property
    def special(self) -> SpecialTokens:
        def token(key: str, fallback: int | None = None) -> Any:
            value = self.generation.get(key, fallback)
            if isinstance(value, list) and len(value) != 1:
                raise UserError(f"{self.name} has {key}={value}, and only a single token is supported.")
            return value[0] if isinstance(value, list) else value

        return SpecialTokens(
            start=token("decoder_start_token_id", self.config.decoder_start_token_id),
            bos=None if is_pegasus(self.config) else self.config.bos_token_id,
            eos=token("eos_token_id", self.config.eos_token_id),
            pad=self.config.pad_token_id,
            forced_first=token("forced_bos_token_id"),
            forced_last=token("forced_eos_token_id"),
            unknown=unknown_word(self.config),
        )

    @cached_property
    def tokenizer(self) -> Tokenizer:
        extras, unknown = self.extras, copied_unknown(self.config)
        return Tokenizer(self.stock_tokenizer, self.special, extras.lowercase, extras.truncation, unknown)

    def check_length(self, setting: str, length: int) -> None:
        if length > (limit := self.config.max_position_embeddings):
            raise UserError(
                f"{setting}={length} exceeds the {limit} positions of {self.name}. Set it to {limit} or less."
            )

    def with_extras(self, **changes: Any) -> Self:
        return replace(self, extras=replace(self.extras, **changes))

    def with_truncation(self, truncation: Truncation | None) -> Self:
        if truncation not in (None, *get_args(Truncation)):
            raise UserError(f"The truncation {truncation} is unknown. Choose head or head_tail.")
        if truncation == "head_tail" and copied_unknown(self.config) is not None:
            raise UserError("A pointer over a vocabulary of words takes only the truncation head.")
        return self.with_extras(truncation=truncation or self.extras.truncation)

    def with_pointer(self, pointer: bool) -> Self:
        return replace(self, config=with_pointer(self.config, pointer))

    def training_config(self, dropout: float | None) -> BartConfig:
        config = copy.deepcopy(self.config)
        if dropout is not None:
            config.dropout = dropout
            config.attention_dropout = min(config.attention_dropout, dropout)
            config.activation_dropout = min(config.activation_dropout, dropout)
        return config

    def load_weights(self) -> dict[str, Tensor]:
        """The stored fp32 tensors by our names, with a new second encoder or pointer where a wanted one is not."""
        wanted = {"reviser": self.extras.revises, "pointer": has_pointer(self.config)}
        try:
            # `transformers` knows every way in which these weights have been stored.
            stock, report = getattr(transformers, STOCK_MODELS[self.config.model_type]).from_pretrained(
                self.name, dtype=torch.float32, output_loading_info=True
            )
            computed = ("embed_positions.weight",) if is_pegasus(self.config) else ()
            if missing := sorted(key for key in report["missing_keys"] if not key.endswith(computed)):
                raise UserError(f"{self.name} lacks {len(missing)} of its weights, such as {missing[0]}.")
            stored, names = stock.state_dict(), skeleton(Seq2Seq, with_pointer(self.config, False), False).state_dict()
            weights = {name: stored[_stock_name(name)] for name in names}
            for name in filter(wanted.get, self.stored_additions):
                weights |= load_file(cached_file(self.name, _ADDITIONS[name]))
        except (OSError, SafetensorError) as error:
            raise UserError(f"Cannot read the weights of {self.name}: {error}") from error
        if wanted["reviser"] and "reviser" not in self.stored_additions:
            weights |= initial_reviser(weights, self.config)
        return initial_pointer(self.config) | weights if wanted["pointer"] else weights

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, so that a model is recognised wherever it lies."""
        return fingerprint(self.load_weights())

    def save(self, folder: Path, weights: Mapping[str, Tensor], decoding: Mapping[str, Any]) -> None:
        """Writes `weights` with this checkpoint's settings. `decoding` goes into the generation config."""
        files: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in weights.items():
            addition = _ADDITIONS.get(name.partition(".")[0])
            files[addition or "model.safetensors"][name if addition else _stock_name(name)] = tensor
        for file, tensors in files.items():
            save_file(tensors, folder / file, {"format": "pt"})

        config = copy.deepcopy(self.config)
        # A pipeline would prefer the old task's decoding settings to the ones that this model was validated with.
        config.update(
            {"architectures": [STOCK_MODELS[config.model_type]], "dtype": "float32", "task_specific_params": None}
        )
        config.segre = {"version": VERSION, **asdict(self.extras)}
        config.save_pretrained(folder)
        special = self.special
        GenerationConfig(
            decoder_start_token_id=special.start,
            bos_token_id=special.bos,
            eos_token_id=special.eos,
            pad_token_id=special.pad,
            forced_bos_token_id=special.forced_first,
            forced_eos_token_id=special.forced_last,
            **decoding,
        ).save_pretrained(folder)
        self.stock_tokenizer.save_pretrained(folder)
