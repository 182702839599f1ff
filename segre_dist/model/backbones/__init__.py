"""One file for each family, which translates its config.json and its tensors' names."""

from collections.abc import Mapping
from typing import Any

from segre_dist.errors import UserError
from segre_dist.model.backbones.bart import Bart
from segre_dist.model.backbones.mbart import MBart
from segre_dist.model.backbones.pegasus import Pegasus
from segre_dist.model.backbones.t5 import T5
from segre_dist.model.spec import Architecture

_FAMILIES = {"bart": Bart, "mbart": MBart, "pegasus": Pegasus, "t5": T5}


def backbone_of(config: Mapping[str, Any], name: str = "This") -> Bart:
    if (kind := config.get("model_type")) not in _FAMILIES:
        titles = ", ".join(family.title for family in _FAMILIES.values())
        raise UserError(f"{name} is a {kind} model, and only these are supported: {titles}.")
    return _FAMILIES[kind](config)


def architecture_of(stock_config: Any) -> Architecture:
    return backbone_of(stock_config.to_dict()).architecture()
