"""The tensors of a model folder: mapped from its files under our names, hashed, and written."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
import transformers
from huggingface_hub import is_offline_mode, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.utils import cached_file

from segre_dist.errors import Damaged, Missing, UserError
from segre_dist.model.backbones.bart import Bart
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import skeleton
from segre_dist.store.tensors import UNSEALED, seal, verify

_STOCK = "model.safetensors"
_ADDITIONS = {"reviser": "reviser.safetensors", "pointer": "pointer.safetensors"}


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    save_file(tensors, path, UNSEALED)
    seal(path)


def write_weights(folder: Path, weights: Mapping[str, Tensor], backbone: Bart) -> None:
    files: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        addition = _ADDITIONS.get(name.partition(".")[0])
        files[addition or _STOCK][name if addition else backbone.stock_names(name)[0]] = tensor
    for file, tensors in files.items():
        write_tensors(folder / file, tensors)


def read_weights(name: str, backbone: Bart, spec: ModelSpec) -> dict[str, Tensor]:
    """In fp32, all that `spec` has."""
    shapes = skeleton(Seq2Seq, ModelSpec(spec.backbone)).state_dict()
    try:
        stored = {"final_logits_bias": torch.zeros(1, spec.backbone.vocab_size)} | _mapped(name, _STOCK, needed=False)
        found = {own: [stored[x] for x in backbone.stock_names(own) if x in stored] for own in shapes}
        if all([x.shape for x in found[own]] == [shapes[own].shape] for own in shapes):
            weights = {own: tensor.float() for own, [tensor] in found.items()}
        else:
            stored = _through_transformers(name, backbone)
            weights = {own: stored[backbone.stock_names(own)[0]] for own in shapes}
        for file, is_stored in zip(_ADDITIONS.values(), (spec.revises, spec.pointer), strict=True):
            weights |= _mapped(name, file, needed=True) if is_stored else {}
    except (OSError, SafetensorError, Damaged) as error:
        raise UserError(f"Cannot read the weights of {name}: {error}") from error
    return weights


def _mapped(name: str, file: str, needed: bool) -> dict[str, Tensor]:
    if (path := cached_file(name, file, _raise_exceptions_for_missing_entries=needed)) is None:
        return {}
    verify(Path(path))
    return load_file(path)


def _through_transformers(name: str, backbone: Bart) -> dict[str, Tensor]:
    """It knows every other way in which these weights have been stored."""
    kind = getattr(transformers, backbone.stock_class)
    stock, report = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith(backbone.computed)):
        raise UserError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return stock.state_dict()


def hash_weights(weights: Mapping[str, Tensor]) -> str:
    """Stamps contain it, so its value must never change."""
    content = hashlib.sha256()
    for name in sorted(weights):
        content.update(name.encode())
        content.update(weights[name].contiguous().numpy().data)
    return content.hexdigest()[:24]


def require_cached(models: Iterable[str], missing: Iterable[str] = ()) -> None:
    """Refuses an offline job that lacks one of the models, or whatever else is `missing`."""
    missing = [*(name for name in models if is_offline_mode() and not _is_cached(name)), *missing]
    if missing:
        raise Missing(
            f"This job is offline (HF_HUB_OFFLINE), and these are not at hand: {', '.join(dict.fromkeys(missing))}. "
            "On a login node, run `segre fetch` with the same recipe and settings."
        )


def _is_cached(name: str) -> bool:
    files = [f"{file}{index}" for file in (_STOCK, "pytorch_model.bin") for index in ("", ".index.json")]
    try:
        return Path(name).expanduser().is_dir() or any(isinstance(try_to_load_from_cache(name, x), str) for x in files)
    except HFValidationError:  # a mistyped path, which opening the model reports
        return True
