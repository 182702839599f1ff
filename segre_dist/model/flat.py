"""Lays each block's parameters end to end in two: its `matrices`, and its `vectors`.

A cast, a collective or an optimizer's step then handles a block at once, and q, k and v are one matmul. Outside a
model, tensors keep their usual names, and a `Slice` says where each lies.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from segre_dist.model.layers import Layer, Linear, Norm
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
    found = slices(model)
    for name, layer in [(name, x) for name, x in model.named_modules() if isinstance(x, Layer)]:
        found |= {f"{name}.{own}": x._replace(holder=f"{name}.{x.holder}") for own, x in _flatten(layer).items()}
    vars(model)["slices"] = found
    if keep_state_dict:
        model.register_state_dict_post_hook(_by_usual_names)


def _by_usual_names(model: nn.Module, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    held = {holder: state.pop(prefix + holder) for holder in {one.holder for one in slices(model).values()}}
    state.update({prefix + name: one.of(held[one.holder]) for name, one in slices(model).items()})


def _flatten(layer: Layer) -> dict[str, Slice]:
    tensors, parts = dict(layer.named_parameters()), _join_projections(layer)
    linears = {name: x for name, x in layer.named_modules() if isinstance(x, Linear)}
    norms = {name: x for name, x in layer.named_modules() if isinstance(x, Norm)}

    def names(modules: Mapping[str, nn.Module], *kinds: str) -> list[str]:
        return [f"{part}.{kind}" for name in modules for part in parts.get(name, [name]) for kind in kinds]

    found, width = {}, len(layer.final_layer_norm.weight)
    vectors = names(linears, "bias") + names(norms, "weight", "bias")
    for holder, own, shape in (("matrices", names(linears, "weight"), (-1, width)), ("vectors", vectors, (-1,))):
        start = 0
        for name in own:
            found[name] = Slice(holder, start, tensors[name].shape, tensors[name].requires_grad)
            start += tensors[name].numel()
        values = torch.cat([tensors[name].detach().flatten() for name in own]).view(shape)
        layer.register_parameter(holder, nn.Parameter(values, any(found[name].is_trained for name in own)))
    is_trained = [torch.full_like(tensors[name], found[name].is_trained, dtype=torch.bool) for name in vectors]
    for module in (*linears.values(), *norms.values()):
        del module.weight, module.bias
        vars(module).update(weight=None, bias=None)
    layer.with_weights = partial(_bound, layer, list(linears.values()), list(norms.values()), torch.cat(is_trained))
    return found


def _join_projections(layer: Layer) -> dict[str, list[str]]:
    """The names of the linear layers that each new one stands for."""
    parts = {}
    for name, letters in _JOINED.items():
        if attention := getattr(layer, name, None):
            width = attention.out_proj.in_features
            setattr(attention, f"{letters}_proj", Linear(width, len(letters) * width, device="meta"))
            parts[f"{name}.{letters}_proj"] = [f"{name}.{letter}_proj" for letter in letters]
            for letter in letters:
                delattr(attention, f"{letter}_proj")
    return parts


@contextmanager
def _bound(layer: Any, linears: list[Linear], norms: list[Norm], is_trained: Tensor, x_ND: Tensor) -> Iterator[None]:
    """Gives each module its weights for one pass, those of matmuls in the type that they compute in."""
    dtype, outputs, width = compute_dtype(x_ND), [one.out_features for one in linears], x_ND.shape[1]
    vectors = layer.vectors.where(is_trained, layer.vectors.detach()) if layer.vectors.requires_grad else layer.vectors
    biases, of_norms = vectors.split([sum(outputs), 2 * width * len(norms)])
    weights = layer.matrices.to(dtype).view(-1).split([one.out_features * one.in_features for one in linears])
    for linear, weight, bias in zip(linears, weights, biases.to(dtype).split(outputs), strict=True):
        vars(linear).update(weight=weight.view(linear.out_features, -1), bias=bias)
    pairs = iter(of_norms.float().split(width))
    for norm in norms:
        vars(norm).update(weight=next(pairs), bias=next(pairs))
    try:
        yield
    finally:
        for module in (*linears, *norms):
            vars(module).update(weight=None, bias=None)
