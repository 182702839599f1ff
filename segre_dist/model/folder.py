"""Hugging Face model folders. The drafting half is a stock model; what we add to it lies in files beside it."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import GenerationConfig

from segre_dist.config import Truncation
from segre_dist.data.tokenizer import SpecialTokens, Tokenizer
from segre_dist.errors import UserError, suggestion
from segre_dist.model.adapter import Adapter
from segre_dist.model.backbones import backbone_of
from segre_dist.model.backbones.bart import Bart
from segre_dist.model.spec import ModelSpec
from segre_dist.model.stock_files import (
    TOKENS,
    find_file,
    frame_of,
    read_config,
    read_generation,
    read_tokenizer,
    special_tokens,
)
from segre_dist.model.tensor_files import hash_weights, read_weights, write_weights
from segre_dist.model.weights import initial_pointer, initial_reviser
from segre_dist.store.records import check_version, digest
from segre_dist.store.run_folder import RunFolder

# Version 2 added the pointer and `mbr`, 3 `drafts` and `truncation`, and 4 `reviser`, sampling, `prefix` and `frame`.
VERSION = 4
# What stands under "segre" in config.json, by its owner here. The rest there are decoding options.
_OF_SPEC = ("revises", "revision_memory", "drafts")
_OF_TOKENIZER = ("max_source_length", "lowercase", "truncation", "prefix", "frame")
_WINDOW, _IN_CHUNKS = 256, 16_384  # tokens of a window, and of a document by default
_MOST_IN_CHUNKS = 1 << 18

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
    adapter: Adapter | None = None  # which is merged into its base model's weights

    @classmethod
    def open(cls, name: str | Path) -> Self:
        path = Path(name).expanduser()
        name = str(path) if path.is_dir() else str(name)
        if (adapter := Adapter.find(name)) is None and path.is_dir() and not (path / "config.json").exists():
            inner = RunFolder(path).model
            hint = f" Did you mean {inner}?" if inner.is_dir() else ""
            raise UserError(f"{name} is not a model folder: it has no config.json.{hint}")
        base = adapter.base if adapter else name
        stored, config = read_config(base)
        stock = read_tokenizer(name if adapter and find_file(name, "tokenizer_config.json") else base, config)
        backbone, generation = backbone_of(config.to_dict()), read_generation(base, config)
        own = {
            "version": VERSION,
            "max_source_length": backbone.source_length(),
            "prefix": backbone.task().get("prefix", ""),
        }
        own |= stored.get("segre", {})
        check_version(version := own.pop("version"), VERSION, name)
        of_spec, reading = ({key: own.pop(key) for key in keys if key in own} for keys in (_OF_SPEC, _OF_TOKENIZER))
        spec = ModelSpec(backbone.architecture(), pointer=stored.get("pointer", False), **of_spec)
        # Earlier formats, and a tokenizer from scratch, have the frame of the family whatever their tokenizer adds.
        frame = reading.pop("frame", None if version < 4 or spec.backbone.from_scratch else frame_of(stock, text="a"))
        special = special_tokens(name, generation, config, spec.backbone, frame and frame_of(stock, text_target="a"))
        frame = frame and (tuple(frame[0]), tuple(frame[1]))
        tokenizer = Tokenizer(
            stock, special, config.vocab_size, copied_unknown=spec.copied_unknown, frame=frame, **reading
        )
        opened = cls(name, spec, tokenizer, generation | own, spec, config, adapter)
        return opened.reading(tokenizer.truncation)

    @property
    def backbone(self) -> Bart:
        return backbone_of(self.stock_config.to_dict())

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

    def reading(
        self, truncation: Truncation | None = None, limit: int | None = None, prefix: str | None = None
    ) -> Self:
        """How it takes a document. None changes nothing, except that a new truncation brings its own limit."""
        old = self.tokenizer
        is_chunked = (truncation or old.truncation) == "chunks"
        if limit is None and is_chunked != (old.truncation == "chunks"):
            limit = _IN_CHUNKS if is_chunked else self.backbone.source_length()
        if limit and limit > (most := _MOST_IN_CHUNKS if is_chunked else self.positions):
            advice = "" if is_chunked else ", or read documents with the truncation chunks"
            raise UserError(f"max_source_length={limit} exceeds the {most} positions of {self.name}. Lower it{advice}.")
        prefix = prefix and ("" if prefix.lower() == "none" else prefix if prefix[-1].isspace() else f"{prefix} ")
        changed = self.with_tokenizer(truncation=truncation, max_source_length=limit, prefix=prefix)
        return changed.with_spec(window=min(_WINDOW, self.positions) if is_chunked else None)

    def in_languages(self, source: str | None, target: str | None) -> Self:
        """For mBART. If only the source is given and the checkpoint names no target, summaries are in that too."""
        if not (source or target):
            return self
        stock, special = copy.deepcopy(self.tokenizer.stock), self.special
        codes = getattr(stock, "lang_code_to_id", {})
        for code in filter(None, (source, target)):
            if code not in codes:
                advice = suggestion(code, codes) if codes else "Only mBART has languages."
                raise UserError(f"{self.name} does not know the language {code}. {advice}")
        names = {self.generation.get(TOKENS[own]) for own in ("start", "forced_first")} & set(codes.values())
        stock.src_lang = source or stock.src_lang
        stock.tgt_lang = target or next((x for x in codes if codes[x] in names), stock.tgt_lang or stock.src_lang)
        code = codes[stock.tgt_lang]
        comes_first = frame_of(stock, text_target="a")[0]
        special = replace(special, bos=code, forced_first=code) if comes_first else replace(special, start=code)
        return replace(
            self, tokenizer=replace(self.tokenizer, stock=stock, special=special, frame=frame_of(stock, text="a"))
        )

    def check_dtype(self, dtype: torch.dtype) -> None:
        if dtype == torch.float16 and self.spec.backbone.overflows_float16:
            raise UserError(f"{self.name} overflows in float16. Use bfloat16 or float32.")

    def load_weights(self) -> dict[str, Tensor]:
        """The fp32 tensors by our names, with a new second encoder or pointer where a wanted one is not stored."""
        wanted, stored, backbone = self.spec, self.stored, self.backbone
        kept = replace(stored, revises=stored.revises and wanted.revises, pointer=stored.pointer and wanted.pointer)
        weights = read_weights(self.adapter.base if self.adapter else self.name, backbone, kept)
        weights = self.adapter.merged(weights, backbone) if self.adapter else weights
        weights |= initial_reviser(weights, wanted.backbone) if wanted.revises > kept.revises else {}
        return weights | (initial_pointer(wanted.backbone) if wanted.pointer > kept.pointer else {})

    def digest(self) -> str:
        """A hash of the weights, so that a model is recognised wherever it lies. Unchanged files are read once."""
        folders = [self.name, *([self.adapter.base] if self.adapter else [])]
        files = [path.stat() for folder in folders for path in sorted(Path(folder).glob("*")) if path.is_file()]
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
        write_weights(folder, weights, self.backbone)
        config.update(self.backbone.saved_config(self.tokenizer.prefix))
        config.update({"pointer": True} if self.spec.pointer else {})
        config.segre = {"version": VERSION, **options} | {key: asdict(self.spec)[key] for key in _OF_SPEC}
        config.segre |= {key: getattr(self.tokenizer, key) for key in _OF_TOKENIZER}
        config.save_pretrained(folder)
        tokens = {key: getattr(special, own) for own, key in TOKENS.items()}
        GenerationConfig(bos_token_id=special.bos, pad_token_id=special.pad, **tokens, **generation).save_pretrained(
            folder
        )
        stock = copy.copy(self.tokenizer.stock)
        stock.model_max_length = min(self.tokenizer.max_source_length, self.positions)
        stock.save_pretrained(folder)
