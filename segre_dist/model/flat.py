"""Lays each block's parameters end to end in two: its `matrices`, and its `vectors`.

A cast, a collective or an optimizer's step then handles a block at once, and q, k and v are one matmul. Outside a
model, tensors keep their usual names, and a `Slice` says where each lies.

The root owns the vectors, since an engine may gather a block's own parameters in 16 bits, and norms compute in fp32.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from segre_dist.model.layers import Layer, Linear, Norm
from segre_dist.model.lora import frozen
from segre_kernels.linear import compute_dtype

_JOINED = {"self_attn": "qkv", "encoder_attn": "kv"}


class Slice(NamedTuple):
    holder: str  # the name of a parameter or a buffer
    start: int
    shape: torch.Size
    is_trained: bool

    def of(self, whole: Tensor) -> Tensor:
        return whole.view(-1)[self.start : self.start + math.prod(self.shape)].view(self.shape)


def slices(model: nn.Module) -> dict[str, Slice]:
    """By each tensor's usual name, whether or not the model is flat."""
    if "slices" in vars(model):
        return vars(model)["slices"]
    return {name: Slice(name, 0, x.shape, x.requires_grad) for name, x in model.state_dict(keep_vars=True).items()}


def holders(model: nn.Module) -> dict[str, Tensor]:
    return dict(model.named_parameters()) | dict(model.named_buffers())


def flatten(model: nn.Module, keep_state_dict: bool = False) -> None:
    """With `keep_state_dict`, that has views by the usual names, which a model that will be sharded cannot give."""
    if frozen(model):  # LoRA trains only a few small tensors
        return
    found = slices(model)
    for name, layer in [(name, x) for name, x in model.named_modules() if isinstance(x, Layer)]:
        found |= _flatten(model, name, layer)
    vars(model)["slices"] = found
    if keep_state_dict:
        model.register_state_dict_post_hook(_by_usual_names)


def _by_usual_names(model: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    held = {holder: state.pop(prefix + holder) for holder in {one.holder for one in slices(model).values()}}
    state.update({prefix + name: one.of(held[one.holder]) for name, one in slices(model).items()})


def _flatten(model: nn.Module, place: str, layer: Layer) -> dict[str, Slice]:
    tensors, parts = dict(layer.named_parameters()), _join_projections(layer)
    linears = {name: x for name, x in layer.named_modules() if isinstance(x, Linear)}
    norms = {name: x for name, x in layer.named_modules() if isinstance(x, Norm | nn.RMSNorm)}

    def names(modules: Mapping[str, nn.Module], *kinds: str) -> list[str]:
        wanted = (f"{part}.{kind}" for name in modules for part in parts.get(name, [name]) for kind in kinds)
        return [name for name in wanted if name in tensors]

    found: dict[str, Slice] = {}

    def joined(holder: str, own: list[str], *shape: int) -> nn.Parameter:
        for name, start in zip(own, accumulate((tensors[x].numel() for x in own), initial=0), strict=False):
            found[f"{place}.{name}"] = Slice(holder, start, tensors[name].shape, tensors[name].requires_grad)
        values = torch.cat([tensors[name].detach().flatten() for name in own]).view(shape)
        return nn.Parameter(values, any(tensors[name].requires_grad for name in own))

    vectors, holder = names(linears, "bias") + names(norms, "weight", "bias"), f"{place.replace('.', '_')}_vectors"
    layer.matrices = joined(f"{place}.matrices", names(linears, "weight"), -1, layer.fc1.in_features)
    model.register_parameter(holder, joined(holder, vectors, -1))
    is_trained = torch.cat([torch.full_like(tensors[x], tensors[x].requires_grad, dtype=torch.bool) for x in vectors])
    for module in (*linears.values(), *norms.values()):
        module._parameters.clear()
        vars(module).update(weight=None, bias=None)
    layer.with_weights = partial(
        _bound, layer, partial(getattr, model, holder), is_trained, [*linears.values()], [*norms.values()]
    )
    return found


def _join_projections(layer: Layer) -> dict[str, list[str]]:
    """The names of the linear layers that each new one stands for."""
    parts = {}
    for name, letters in _JOINED.items():
        if attention := getattr(layer, name, None):
            inner, width = attention.out_proj.in_features, attention.out_proj.out_features
            setattr(attention, f"{letters}_proj", Linear(width, len(letters) * inner, device="meta"))
            parts[f"{name}.{letters}_proj"] = [f"{name}.{letter}_proj" for letter in letters]
            for letter in letters:
                delattr(attention, f"{letter}_proj")
    return parts


@contextmanager
def _bound(
    layer: Any,
    own_vectors: Callable[[], Tensor],
    is_trained: Tensor,
    linears: list[Linear],
    norms: Sequence[nn.Module],
    x_ND: Tensor,
) -> Iterator[None]:
    """Gives each module its weights for one pass, those of matmuls in the type that they compute in."""
    dtype, outputs, width = compute_dtype(x_ND), [one.out_features for one in linears], x_ND.shape[1]
    if (vectors := own_vectors()).requires_grad:
        vectors = vectors.where(is_trained, vectors.detach())
    kinds = ("weight", "bias") if isinstance(norms[0], Norm) else ("weight",)
    biases, of_norms = vectors.split([len(vectors) - len(kinds) * width * len(norms), len(kinds) * width * len(norms)])
    weights = layer.matrices.to(dtype).view(-1).split([one.out_features * one.in_features for one in linears])
    own_biases, parts = iter(biases.to(dtype).split(outputs) if len(biases) else ()), iter(of_norms.split(width))
    for linear, weight in zip(linears, weights, strict=True):
        vars(linear).update(weight=weight.view(linear.out_features, -1), bias=next(own_biases, None))
    for norm in norms:
        vars(norm).update({kind: next(parts) for kind in kinds})
    try:
        yield
    finally:
        for module in (*linears, *norms):
            vars(module).update(weight=None, bias=None)
