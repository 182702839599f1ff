"""One file for each family, which translates its config.json and its tensors' names."""

from collections.abc import Mapping
from typing import Any

from segre_dist.errors import UserError
from segre_dist.model.backbones.bart import Bart
from segre_dist.model.backbones.pegasus import Pegasus
from segre_dist.model.spec import Architecture

_FAMILIES = {"bart": Bart(), "pegasus": Pegasus()}


def backbone_of(config: Mapping[str, Any], name: str = "This") -> Bart:
    if (kind := config.get("model_type")) not in _FAMILIES:
        raise UserError(
            f"{name} is a {kind} model, and only {' and '.join(x.title for x in _FAMILIES.values())} are supported."
        )
    return _FAMILIES[kind]


def architecture_of(stock_config: Any) -> Architecture:
    return backbone_of(config := stock_config.to_dict()).architecture(config)
