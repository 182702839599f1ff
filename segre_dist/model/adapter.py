"""LoRA adapters in PEFT's format."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from segre_dist.errors import UserError
from segre_dist.model.backbones.bart import Bart
from segre_dist.model.spec import Lora
from segre_dist.model.stock_files import find_file, read_json
from segre_dist.model.tensor_files import write_tensors

_CONFIG, _WEIGHTS, _PREFIX = "adapter_config.json", "adapter_model.safetensors", "base_model.model."
# PEFT's settings that leave out = W x + scale * B A x as it is. Any other must be off.
_PLAIN = {"r", "lora_alpha", "lora_dropout", "use_rslora", "rank_pattern", "alpha_pattern", "fan_in_fan_out"}
_PLAIN |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "inference_mode", "task_type"}
_PLAIN |= {
    "base_model_name_or_path",
    "auto_mapping",
    "peft_version",
    "megatron_core",
    "qalora_group_size",
    "eva_config",
}
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, False, "gaussian", "eva", "orthogonal"),  # the others change the base weights
}


class Adapter(NamedTuple):
    name: str
    settings: dict[str, Any]

    @classmethod
    def find(cls, name: str) -> Self | None:
        if not (path := find_file(name, _CONFIG)):
            return None
        settings = read_json(path)
        for key, value in settings.items():
            if key not in _PLAIN and (value not in _ALLOWED[key] if key in _ALLOWED else value):
                raise UserError(f"The adapter {name} has {key}={json.dumps(value)}. Only plain LoRA is supported.")
        return cls(name, settings)

    @property
    def base(self) -> str:
        """As in `transformers`, a model in the adapter's own folder comes first."""
        if not (
            base := self.name if find_file(self.name, "config.json") else self.settings.get("base_model_name_or_path")
        ):
            raise UserError(f"The adapter {self.name} names no base_model_name_or_path.")
        return base

    def merged(self, weights: Mapping[str, Tensor], backbone: Bart) -> dict[str, Tensor]:
        tensors, changed = self._tensors(), {}
        for name in (name for name in weights if name.startswith(("encoder.layers.", "decoder.layers."))):
            module = backbone.stock_names(name)[0].removesuffix(".weight")
            keys = [f"{_PREFIX}{module}.lora_{letter}.weight" for letter in "AB"]
            if all(key in tensors for key in keys):
                a_RI, b_OR = (tensors.pop(key).float() for key in keys)
                if (len(b_OR), a_RI.shape[1]) != weights[name].shape:
                    raise UserError(f"The adapter {self.name} does not fit {module} of {self.base}.")
                changed[name] = weights[name].addmm(b_OR, a_RI, alpha=self._scale(module, len(a_RI)))
        if tensors or not changed:
            unused = f"a tensor for no linear layer of {self.base}: {min(tensors)}" if tensors else "no tensors"
            raise UserError(f"The adapter {self.name} has {unused}.")
        return dict(weights) | changed

    def _scale(self, module: str, rank: int) -> float:
        patterns = (self.settings.get("alpha_pattern") or {}).items()
        own = (alpha for pattern, alpha in patterns if re.fullmatch(rf"(.*\.)?({pattern})", module))
        return next(own, self.settings.get("lora_alpha", 8)) / rank ** (0.5 if self.settings.get("use_rslora") else 1)

    def _tensors(self) -> dict[str, Tensor]:
        try:
            if path := find_file(self.name, _WEIGHTS):
                return load_file(path)
            if path := find_file(self.name, "adapter_model.bin"):
                return torch.load(path, "cpu", weights_only=True)
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"Cannot read the adapter {self.name}: {error}") from error
        raise UserError(f"The adapter {self.name} has no {_WEIGHTS}.")


def write_adapter(folder: Path, tensors: Mapping[str, Tensor], lora: Lora, backbone: Bart, base: str) -> None:
    """Of the backbone. The second encoder's are only merged."""
    stored, modules = {}, set()
    for name, tensor in tensors.items():
        module, _, kind = name.rpartition(".")
        if kind.startswith("lora_") and not name.startswith("reviser."):
            modules.add(stock := backbone.stock_names(f"{module}.weight")[0].removesuffix(".weight"))
            stored[f"{_PREFIX}{stock}.{kind}.weight"] = tensor
    folder.mkdir()
    write_tensors(folder / _WEIGHTS, stored)
    settings = {"peft_type": "LORA", "task_type": "SEQ_2_SEQ_LM", "base_model_name_or_path": base, "bias": "none"}
    sizes = {"r": lora.rank, "lora_alpha": lora.alpha, "lora_dropout": lora.dropout, "target_modules": sorted(modules)}
    (folder / _CONFIG).write_text(json.dumps(settings | sizes, indent=1) + "\n")
