"""A checkpoint's configuration, generation settings and tokenizer, as `transformers` reads them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig, PreTrainedConfig
from transformers.utils import cached_file

from segre_dist.data.tokenizer import Frame, SpecialTokens
from segre_dist.errors import Missing, UserError
from segre_dist.model.backbones import backbone_of
from segre_dist.model.spec import Architecture

TOKENS = {
    "start": "decoder_start_token_id",
    "eos": "eos_token_id",
    "forced_first": "forced_bos_token_id",
    "forced_last": "forced_eos_token_id",
}
# With `do_sample`, what `transformers` takes if they are not set. Without it they do nothing there, and so none here.
_SAMPLING = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "epsilon_cutoff": 0.0}


def find_file(name: str, file: str) -> Path | None:
    """In a folder, or on the hub."""
    try:
        path = cached_file(
            name, file, _raise_exceptions_for_missing_entries=False, _raise_exceptions_for_connection_errors=False
        )
    except OSError as error:
        raise Missing(f"{name} is neither a model folder nor a model on the hub: {error}") from error
    return Path(path) if path else None


def read_json(path: Path) -> dict[str, Any]:
    try:
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
        raise ValueError("it holds no object")
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None


def read_config(name: str) -> tuple[dict[str, Any], Any]:
    """As it is stored, and with its defaults."""
    try:
        stored, _ = PreTrainedConfig.get_config_dict(name)
        backbone = backbone_of(stored, name)
        if own := [value for key, value in stored.get("auto_map", {}).items() if key.startswith("AutoModel")]:
            raise UserError(
                f"{name} brings a model class of its own (auto_map: {own[0]}), and is no plain {backbone.title}."
            )
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    except OSError as error:
        raise Missing(f"{name} is neither a model folder nor a model on the hub: {error}") from error
    if not config.tie_word_embeddings:
        raise UserError(f"{name} has an output layer apart from its embeddings, which is not supported for its kind.")
    return stored, config


def read_tokenizer(name: str, config: Any) -> Any:
    try:
        tokenizer = AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
    except Exception as error:  # `tokenizers` raises no narrower kind
        raise UserError(f"Cannot read the tokenizer of {name}: {error}") from error
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids) + 1:
        raise UserError(f"{name} has no tokenizer files. Save the tokenizer into that folder too.")
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(f"The tokenizer of {name}, a {type(tokenizer).__name__}, does not run on `tokenizers`.")
    beyond = set(range(config.vocab_size, len(tokenizer))) - set(tokenizer.added_tokens_decoder)
    if beyond:
        raise UserError(f"The tokenizer of {name} has {len(tokenizer):,} tokens, and its model {config.vocab_size:,}.")
    return tokenizer


def read_generation(name: str, config: Any) -> dict[str, Any]:
    """The settings that are not None. Older checkpoints keep them in config.json, where `transformers` also looks."""
    if path := find_file(name, "generation_config.json"):
        found = read_json(path)
    else:
        found = GenerationConfig.from_pretrained(
            name, config_file_name="config.json", _from_model_config=True
        ).to_dict()
    known = GenerationConfig().to_dict()
    found = {
        key: x for key, x in (found | backbone_of(config.to_dict()).task()).items() if key in known and x is not None
    }
    for key in found.keys() & {*TOKENS.values(), "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"}:
        for token in _flat(found[key]):
            if not (isinstance(token, int) and 0 <= token < config.vocab_size):
                raise UserError(f"In the generation config of {name}, {key} has {token!r}, which is no token of it.")
    if found.get("do_sample"):
        return _SAMPLING | found
    return {key: x for key, x in found.items() if key not in _SAMPLING}


def _flat(tokens: Any) -> list[Any]:
    return [token for one in tokens for token in _flat(one)] if isinstance(tokens, list) else [tokens]


def frame_of(tokenizer: Any, **text: str) -> Frame:
    """What the tokenizer puts before and after a `text` or a `text_target`."""
    target_language = getattr(tokenizer, "tgt_lang", None)
    found = tokenizer(**text, return_special_tokens_mask=True)
    if hasattr(tokenizer, "tgt_lang"):  # which encoding a target may have filled in
        tokenizer.tgt_lang = target_language
    ids, is_added = found["input_ids"], found["special_tokens_mask"]
    first = is_added.index(0) if 0 in is_added else max(len(ids) - 1, 0)
    return tuple(ids[:first]), tuple(id for id, added in zip(ids[first:], is_added[first:], strict=True) if added)


def special_tokens(
    name: str, generation: Mapping[str, Any], config: Any, backbone: Architecture, target: Frame | None
) -> SpecialTokens:
    """`target` is the tokenizer's frame of a summary. Without it, a summary starts as it did up to model format 3."""
    tokens: dict[str, Any] = {}
    for own, key in TOKENS.items():
        value = generation.get(key, None if own.startswith("forced") else getattr(config, key, None))
        if isinstance(value, list) and len(value) != 1:
            raise UserError(f"{name} has {key}={value}, and only a single token is supported.")
        tokens[own] = value[0] if isinstance(value, list) else value
    first, last = target or ((config.bos_token_id,) if backbone.has_first_token else (), ())
    bos = tokens["forced_first"] if target and tokens["forced_first"] is not None else next(iter(first), None)
    if tokens["start"] is None:  # mBART-25 starts from the language code that ends a summary
        tokens["start"] = last[1] if len(last) > 1 else generation.get("bos_token_id", config.pad_token_id)
    bos = None if bos == tokens["eos"] else bos  # or else every summary would be trained to end at once
    return SpecialTokens(bos=bos, pad=config.pad_token_id, unknown=backbone.unknown_word_id, **tokens)
