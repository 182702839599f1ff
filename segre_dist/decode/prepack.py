"""Gives a model's skeleton its weights, with each linear layer in the form that decodes fastest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from segre_dist.model.layers import Layer, Linear
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import ReadWeight
from segre_kernels.packed_weights import Matmul, packed, quantized


class _Packed(nn.Module):
    def __init__(self, matmul: Matmul) -> None:
        super().__init__()
        self.forward = matmul


def prepack(model: Seq2Seq, read: ReadWeight, int8: bool) -> Seq2Seq:
    """Reads each tensor once, always in the same order."""
    linears = {name for name, module in model.named_modules() if isinstance(module, Linear)}
    rest = {name: read(name).clone() for name in model.state_dict() if name.rpartition(".")[0] not in linears}

    def pack(name: str, layer: Layer, own: str, weight_OI: Tensor, bias_O: Tensor) -> Matmul:
        if not int8:
            reads_a_text = not name.startswith("decoder") or own in ("encoder_attn.k_proj", "encoder_attn.v_proj")
            return packed(weight_OI, bias_O, many_rows=reads_a_text)
        norm = f"{name}.{layer.norm_before_feed_forward}"  # a few of whose outputs dwarf the others
        scale_I = rest[f"{norm}.weight"]
        typical_I = scale_I.hypot(rest.get(f"{norm}.bias", scale_I * 0)) if own in ("fc1", "gate") else None
        return quantized(weight_OI, bias_O, typical_I)

    with ThreadPoolExecutor(torch.get_num_threads()) as threads:  # since a library packs on one core
        for name, layer in [(name, module) for name, module in model.named_modules() if isinstance(module, Layer)]:
            matmuls = {}
            for own, sources in _matmuls(layer):
                weight_OI = torch.cat([read(f"{name}.{x}.weight") for x in sources])
                biases = [read(f"{name}.{x}.bias") for x in sources if model.config.biases]
                bias_O = torch.cat(biases) if biases else weight_OI.new_zeros(len(weight_OI))
                matmuls[own] = threads.submit(pack, name, layer, own, weight_OI, bias_O)
            del layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj
            for own, matmul in matmuls.items():
                owner, _, attribute = own.rpartition(".")
                setattr(layer.get_submodule(owner), attribute, _Packed(matmul.result()))
    model.load_state_dict(rest, assign=True)
    return model.eval().requires_grad_(False)


def _matmuls(layer: Layer) -> Iterator[tuple[str, list[str]]]:
    """Each matmul's name in the layer, and the linear layers that it stands for."""
    joined = [f"self_attn.{letter}_proj" for letter in "qkv"]
    yield "self_attn.qkv_proj", joined
    yield from ((name, [name]) for name, x in layer.named_modules() if isinstance(x, Linear) and name not in joined)
