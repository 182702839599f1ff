"""BART, whose parameter names the network has."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from segre_dist.model.spec import Architecture


class Bart:
    title, stock_class = "BART", "BartForConditionalGeneration"
    computed: tuple[str, ...] = ()  # the ends of the names of tensors that a checkpoint may leave out
    idle: tuple[str, ...] = (".version", "._float_tensor")  # and of those that it may have to no effect

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config

    def architecture(self) -> Architecture:
        return Architecture(**{x.name: self.config[x.name] for x in fields(Architecture) if x.default is MISSING})

    def stock_names(self, name: str) -> list[str]:
        """Those under which a tensor may be stored. We write the first."""
        tied = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"]
        prefixes = [""] if name == "final_logits_bias" else ["model.", ""]
        return [prefix + own for own in (tied if name == "shared" else [name]) for prefix in prefixes]

    def source_length(self) -> int:
        """To which documents are cut by default."""
        return self.architecture().max_position_embeddings

    def task(self) -> dict[str, Any]:
        """A `prefix` and generation settings for summarizing, if the family keeps those apart."""
        return {}

    def saved_config(self, prefix: str) -> dict[str, Any]:
        """A pipeline would prefer the old task's decoding settings to the ones that a model was validated with."""
        return {"architectures": [self.stock_class], "dtype": "float32", "task_specific_params": None}
