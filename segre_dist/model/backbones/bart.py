"""BART, whose parameter names the network has."""

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from segre_dist.model.spec import Architecture


class Bart:
    title, stock_class = "BART", "BartForConditionalGeneration"
    computed: tuple[str, ...] = ()  # the ends of the names of tensors that a checkpoint may leave out

    def architecture(self, config: Mapping[str, Any]) -> Architecture:
        return Architecture(**{one.name: config[one.name] for one in fields(Architecture) if one.default is MISSING})

    def stock_names(self, name: str) -> list[str]:
        """Those under which a tensor may be stored. We write the first."""
        tied = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"]
        prefixes = [""] if name == "final_logits_bias" else ["model.", ""]
        return [prefix + own for own in (tied if name == "shared" else [name]) for prefix in prefixes]
