"""Hugging Face model folders. The drafting half is a stock model; what we add to it lies in files beside it."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

from torch import Tensor
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedConfig

from segre_dist.data.tokenizer import SpecialTokens, Tokenizer
from segre_dist.errors import Missing, UserError
from segre_dist.model.backbones import architecture_of, backbone_of
from segre_dist.model.spec import ModelSpec
from segre_dist.model.tensor_files import hash_weights, read_weights, write_weights
from segre_dist.model.weights import initial_pointer, initial_reviser
from segre_dist.store.records import check_version, digest
from segre_dist.store.run_folder import RunFolder

VERSION = 4  # version 2 added the pointer and `mbr`, 3 `drafts` and `truncation`, and 4 `reviser` and sampling
# What stands under "segre" in config.json, by its owner here. The rest there are decoding options.
_OF_SPEC, _OF_TOKENIZER = ("revises", "revision_memory", "drafts"), ("max_source_length", "lowercase", "truncation")
_IDLE = ("temperature", "top_p")  # in a generation config without `do_sample`, so our sampling must not take them

_hashes: dict[object, str] = {}


@dataclass(frozen=True)
class ModelFolder:
    """All that a checkpoint says about itself. Its weights are read only on request."""

    name: str
    spec: ModelSpec
    tokenizer: Tokenizer
    generation: Mapping[str, Any]  # by the names in `transformers`, and ours for the options that it lacks
    stored: ModelSpec  # `spec` may have more or less than this
    stock_config: Any

    @classmethod
    def open(cls, name: str | Path) -> Self:
        path = Path(name).expanduser()
        name = str(path) if path.is_dir() else str(name)
        if path.is_dir() and not (path / "config.json").exists():
            inner = RunFolder(path).model
            hint = f" Did you mean {inner}?" if inner.is_dir() else ""
            raise UserError(f"{name} is not a model folder: it has no config.json.{hint}")
        try:
            stored, _ = PreTrainedConfig.get_config_dict(name)
            backbone_of(stored, name)
            config, tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        except OSError as error:
            raise Missing(f"{name} is neither a model folder nor a model on the hub: {error}") from error
        if not config.tie_word_embeddings:
            raise UserError(f"{name} has an output layer apart from its embeddings, which is not supported.")
        if tokenizer.vocab_size <= len(tokenizer.all_special_ids):
            raise UserError(f"{name} has no tokenizer files. Save the tokenizer into that folder too.")
        try:
            generation = GenerationConfig.from_pretrained(name).to_diff_dict()
        except OSError:
            # Older checkpoints keep their decoding settings in config.json, where `transformers` also looks.
            generation = GenerationConfig.from_pretrained(name, config_file_name="config.json").to_diff_dict()
        own = dict(stored.get("segre", {"version": VERSION, "max_source_length": config.max_position_embeddings}))
        check_version(own.pop("version"), VERSION, name)
        of_spec, reading = ({key: own.pop(key) for key in keys if key in own} for keys in (_OF_SPEC, _OF_TOKENIZER))
        spec = ModelSpec(architecture_of(config), pointer=stored.get("pointer", False), **of_spec)
        special = _special_tokens(name, generation, config, spec)
        tokenizer = Tokenizer(tokenizer, special, copied_unknown=spec.copied_unknown, **reading)
        generation = {key: x for key, x in generation.items() if key not in _IDLE}
        return cls(name, spec, tokenizer, generation | own, spec, config)

    @property
    def special(self) -> SpecialTokens:
        return self.tokenizer.special

    @property
    def positions(self) -> int:
        return self.spec.backbone.max_position_embeddings

    def check_length(self, setting: str, length: int) -> None:
        if length > (limit := self.positions):
            raise UserError(
                f"{setting}={length} exceeds the {limit} positions of {self.name}. Set it to {limit} or less."
            )

    def with_spec(self, **changes: Any) -> Self:
        spec = replace(self.spec, **changes)
        return replace(self, spec=spec).with_tokenizer(copied_unknown=spec.copied_unknown)

    def with_tokenizer(self, **changes: Any) -> Self:
        """None changes nothing."""
        changes = {key: x for key, x in changes.items() if x not in (None, getattr(self.tokenizer, key))}
        return replace(self, tokenizer=replace(self.tokenizer, **changes)) if changes else self

    def load_weights(self) -> dict[str, Tensor]:
        """The fp32 tensors by our names, with a new second encoder or pointer where a wanted one is not stored."""
        wanted, stored = self.spec, self.stored
        kept = replace(stored, revises=stored.revises and wanted.revises, pointer=stored.pointer and wanted.pointer)
        weights = read_weights(self.name, backbone_of(self.stock_config.to_dict()), kept)
        weights |= initial_reviser(weights, wanted.backbone) if wanted.revises > kept.revises else {}
        return weights | (initial_pointer(wanted.backbone) if wanted.pointer > kept.pointer else {})

    def digest(self) -> str:
        """A hash of the weights, so that a model is recognised wherever it lies. Unchanged files are read once."""
        files = [path.stat() for path in sorted(Path(self.name).glob("*")) if path.is_file()]
        key = (self.name, self.spec, *((one.st_ino, one.st_size, one.st_ctime_ns) for one in files))
        if key not in _hashes:
            _hashes[key] = hash_weights(self.load_weights())
        return _hashes[key]

    def identity(self, role: str) -> dict[str, str]:
        """For a stamp. Defaults stay out, so that a new field changes no hash."""
        parts = (self.spec.backbone, self.spec, self.special)
        values = [
            {x.name: getattr(one, x.name) for x in fields(one) if getattr(one, x.name) != x.default} for one in parts
        ]
        return {
            f"the {role} model's hash": self.digest(),
            f"the {role} model's configuration": digest(values[0], values[1] | {"backbone": None}, values[2]),
            f"the {role} model's tokenizer": self.tokenizer.digest(),
        }

    def save(self, folder: Path, weights: Mapping[str, Tensor], generation: Mapping[str, Any], **options: Any) -> None:
        """Writes `weights` with this checkpoint's settings. `options` are those that `transformers` lacks."""
        config, special = copy.deepcopy(self.stock_config), self.special
        write_weights(folder, weights, backbone := backbone_of(config.to_dict()))
        # A pipeline would prefer the old task's decoding settings to the ones that this model was validated with.
        config.update({"architectures": [backbone.stock_class], "dtype": "float32", "task_specific_params": None})
        config.update({"pointer": True} if self.spec.pointer else {})
        config.segre = {"version": VERSION, **options} | {key: asdict(self.spec)[key] for key in _OF_SPEC}
        config.segre |= {key: getattr(self.tokenizer, key) for key in _OF_TOKENIZER}
        config.save_pretrained(folder)
        tokens = {key: getattr(special, own) for own, key in _TOKENS.items()}
        GenerationConfig(bos_token_id=special.bos, pad_token_id=special.pad, **tokens, **generation).save_pretrained(
            folder
        )
        self.tokenizer.stock.save_pretrained(folder)


_TOKENS = {
    "start": "decoder_start_token_id",
    "eos": "eos_token_id",
    "forced_first": "forced_bos_token_id",
    "forced_last": "forced_eos_token_id",
}


def _special_tokens(name: str, generation: Mapping[str, Any], config: Any, spec: ModelSpec) -> SpecialTokens:
    tokens: dict[str, Any] = {}
    for own, key in _TOKENS.items():
        value = generation.get(key, None if own.startswith("forced") else getattr(config, key))
        if isinstance(value, list) and len(value) != 1:
            raise UserError(f"{name} has {key}={value}, and only a single token is supported.")
        tokens[own] = value[0] if isinstance(value, list) else value
    bos = config.bos_token_id if spec.backbone.has_first_token else None
    return SpecialTokens(bos=bos, pad=config.pad_token_id, unknown=spec.backbone.unknown_word_id, **tokens)
