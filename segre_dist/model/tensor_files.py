"""The tensors of a model folder: mapped from its files under our names, hashed, and written."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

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
    first = {x.data_ptr(): name for name, x in tensors.items()}  # since the format has no shared tensors
    save_file({name: x if first[x.data_ptr()] == name else x.clone() for name, x in tensors.items()}, path, UNSEALED)
    seal(path)


def write_weights(folder: Path, weights: Mapping[str, Tensor], backbone: Bart) -> None:
    files: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in weights.items():
        addition = _ADDITIONS.get(name.partition(".")[0])
        for stored in [name] if addition else backbone.stock_names(name)[:1]:
            files[addition or _STOCK][stored] = tensor
    for file, tensors in files.items():
        write_tensors(folder / file, tensors)


def read_weights(name: str, backbone: Bart, spec: ModelSpec) -> dict[str, Tensor]:
    """In fp32, all that `spec` has."""
    shapes = skeleton(Seq2Seq, ModelSpec(spec.backbone)).state_dict()
    try:
        stored = _mapped(name, _STOCK, needed=False)
        names = {own: backbone.stock_names(own) for own in shapes}
        needed = {own: shape.shape for own, shape in shapes.items() if own != "final_logits_bias"}
        if not all({stored[x].shape for x in names[own] if x in stored} == {shape} for own, shape in needed.items()):
            stored = _through_transformers(name, backbone)
        _refuse_unused(name, stored.keys() - {x for own in names.values() for x in own}, backbone)
        weights = {"final_logits_bias": torch.zeros(1, spec.backbone.vocab_size)}
        for own, places in names.items():
            if found := [x for x in places if x in stored]:
                _refuse_untied(name, {x: stored[x] for x in found})
                weights[own] = stored[found[0]].float()
        for file, is_stored in zip(_ADDITIONS.values(), (spec.revises, spec.pointer), strict=True):
            weights |= _mapped(name, file, needed=True) if is_stored else {}
    except (OSError, SafetensorError, Damaged) as error:
        raise UserError(f"Cannot read the weights of {name}: {error}") from error
    return weights


def _refuse_unused(name: str, keys: Iterable[str], backbone: Bart) -> None:
    if unused := sorted(key for key in keys if not key.endswith(backbone.idle)):
        raise UserError(
            f"{name} has {len(unused)} weights that a {backbone.title} for summarizing does not use, such as "
            f"{unused[0]}. It would not write what it was trained to."
        )


def _refuse_untied(name: str, tied: Mapping[str, Tensor]) -> None:
    (first, tensor), *others = tied.items()
    for other, values in others:
        if values.data_ptr() != tensor.data_ptr() and not values.equal(tensor):
            raise UserError(f"{name} has {other} apart from {first}. Only tied embeddings are supported for its kind.")


def _mapped(name: str, file: str, needed: bool) -> dict[str, Tensor]:
    if (path := cached_file(name, file, _raise_exceptions_for_missing_entries=needed)) is None:
        return {}
    verify(Path(path))
    return load_file(path)


def _through_transformers(name: str, backbone: Bart) -> dict[str, Tensor]:
    """It knows every other way in which these weights have been stored."""
    kind = getattr(transformers, backbone.stock_class)
    options = {"dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with _without_adapter(name) as folder:
        stock, report = kind.from_pretrained(folder, **options)
    _refuse_unused(name, report["unexpected_keys"], backbone)
    for key, stored, wanted in sorted(report["mismatched_keys"]):
        raise UserError(f"{name} has {key} in the shape {[*stored]}, and its config.json asks for {[*wanted]}.")
    if missing := sorted(key for key in report["missing_keys"] if not key.endswith(backbone.computed)):
        raise UserError(f"{name} lacks {len(missing)} of its weights, such as {missing[0]}.")
    return stock.state_dict()


@contextmanager
def _without_adapter(name: str) -> Iterator[str]:
    """Where PEFT is installed, `transformers` would load an adapter that lies in the folder. We merge that later."""
    if not Path(name, "adapter_config.json").exists():
        yield name
        return
    with TemporaryDirectory() as folder:
        for path in Path(name).resolve().iterdir():
            if not path.name.startswith("adapter_"):
                Path(folder, path.name).symlink_to(path)
        yield folder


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
    files += ["adapter_model.safetensors", "adapter_model.bin"]
    try:
        return Path(name).expanduser().is_dir() or any(isinstance(try_to_load_from_cache(name, x), str) for x in files)
    except HFValidationError:  # a mistyped path, which opening the model reports
        return True
