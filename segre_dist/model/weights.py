"""Builds models from named tensors, and gives the second encoder its starting values."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from segre_dist.model.lora import add_adapters, frozen, is_frozen, share_frozen
from segre_dist.model.seq2seq import Encoders
from segre_dist.model.spec import Architecture, ModelSpec

# Returns a whole fp32 tensor by its name. It may be a collective, so all ranks must ask in the same order.
ReadWeight = Callable[[str], Tensor]

_AT_ONCE = 64  # tensors, which a sharded engine must gather


def skeleton[M: Encoders](kind: type[M], spec: ModelSpec) -> M:
    """A model with names and shapes but no values."""
    with torch.device("meta"):
        model = kind(spec)
        if spec.lora:
            add_adapters(model, spec.lora)
    return model


def count_parameters[M: Encoders](kind: type[M], spec: ModelSpec) -> int:
    """With LoRA, only those of which each copy of the model has its own."""
    parameters = skeleton(kind, spec).named_parameters()
    return sum(parameter.numel() for name, parameter in parameters if not (spec.lora and is_frozen(name)))


def build[M: Encoders](kind: type[M], spec: ModelSpec, read: ReadWeight, device: torch.device) -> M:
    """An fp32 model with its own copy of each tensor, apart from those that LoRA freezes."""
    model = skeleton(kind, spec)
    if spec.lora:
        share_frozen(model, read, device)
    model.load_state_dict({name: read(name).to(device, copy=True) for name in model.state_dict()}, assign=True)
    return model


def reader(model: nn.Module) -> ReadWeight:
    """Of a model that no engine holds."""
    return (frozen(model) | model.state_dict()).__getitem__


def follow(average: nn.Module, read: ReadWeight, momentum: float) -> None:
    """A moving average keeps the share `momentum` of itself, and takes the rest from the trained model."""
    tensors = vars(average).get("tensors") or vars(average).setdefault("tensors", average.state_dict())
    names = list(tensors)
    for some in (names[start : start + _AT_ONCE] for start in range(0, len(names), _AT_ONCE)):
        torch._foreach_lerp_([tensors[name] for name in some], list(map(read, some)), 1 - momentum)


def initial_reviser(bart: Mapping[str, Tensor], config: Architecture) -> dict[str, Tensor]:
    """Weights with which E2 computes what E1 does.

    Cross-attention starts silent, with a zero output projection, and brings one new, plain norm. Where norms come last,
    that is the one before it and E1's follows it, so the two together equal E1's one. The decoder's whole
    cross-attention would wreck the draft's states.
    """
    new_norm, weights = "encoder_attn_layer_norm" if config.norm_first else "self_attn_layer_norm", {}
    for name, shape in skeleton(Encoders, ModelSpec(config, revises=True)).state_dict().items():
        if name.startswith(("reviser.layer_norm.", "reviser.relative_bias.")):
            weights[name] = bart[name.replace("reviser", "encoder")]
        if not name.startswith("reviser.layers."):
            continue
        _, _, index, part = name.split(".", 3)
        if part == f"{new_norm}.weight":
            weights[name] = torch.ones(shape.shape)
        elif part.startswith((f"{new_norm}.", "encoder_attn.out_proj.")):
            weights[name] = torch.zeros(shape.shape)
        elif part.startswith("encoder_attn."):
            weights[name] = bart[f"decoder.layers.{int(index) * config.decoder_layers // config.encoder_layers}.{part}"]
        else:
            weights[name] = bart[f"encoder.layers.{index}.{part.replace('encoder_attn_', 'self_attn_')}"]
    return weights


def initial_pointer(config: Architecture) -> dict[str, Tensor]:
    """A pretrained model starts by copying 2% of the time, and so stays what it was. A random one copies half."""
    logit = 0.0 if config.from_scratch else 4.0
    return {"pointer.weight": torch.zeros(1, config.d_model), "pointer.bias": torch.full((1,), logit)}
