"""A plain, whole, no-gradient copy of a model, laid out for decoding."""

from typing import Self

import torch
from torch import Tensor, nn

from segre_dist.decode.cache import CopyingMemory
from segre_dist.model.architecture import output_size
from segre_dist.model.layers import Attend, Linear
from segre_dist.model.pointer import mix_all
from segre_dist.model.precision import resolve_dtype
from segre_dist.model.pretrained import Pretrained
from segre_dist.model.segre import SeGRe
from segre_dist.model.weights import ReadWeight, skeleton
from segre_kernels.linear import prepack, product


class _Prepacked(nn.Module):
    def __init__(self, weight_OI: Tensor, bias_O: Tensor) -> None:
        super().__init__()
        self._weight, self._bias_O = prepack(weight_OI), bias_O

    def forward(self, x_NI: Tensor) -> Tensor:
        return product(x_NI, self._weight, self._bias_O)


class FrozenModel:
    def __init__(self, pretrained: Pretrained, read: ReadWeight, device: torch.device, dtype: torch.dtype) -> None:
        """Reads and packs one tensor at a time, so that no second copy of the model is ever held."""
        self.pretrained, self.device = pretrained, device

        def tensor(name: str) -> Tensor:
            return read(name).to(device, dtype)

        model = skeleton(SeGRe, pretrained.config, pretrained.extras.revises)
        for name in [name for name, module in model.named_modules() if isinstance(module, Linear)]:
            model.set_submodule(name, _Prepacked(tensor(f"{name}.weight"), tensor(f"{name}.bias").clone()))
        model.load_state_dict({name: tensor(name).clone() for name in model.state_dict()}, assign=True)
        self.model = model.eval().requires_grad_(False)
        self.output_layer = _Prepacked(model.shared.data, model.final_logits_bias[0])

    def next_logprobs(self, tokens_N: Tensor, position_1: Tensor, own: Attend, across: Attend) -> Tensor:
        """One step of the decoder, N x V in fp32. A CUDA graph replays it, so it must read no value on the host."""
        decoder = self.model.decoder
        x_ND = decoder.position(self.model.embed(tokens_N), position_1)
        hidden_ND = decoder(x_ND, own, across)
        logp_NV = self.output_layer(hidden_ND).log_softmax(1, dtype=torch.float32)
        if self.model.pointer is None or not isinstance(across, CopyingMemory):
            return logp_NV
        return mix_all(self.model.pointer(hidden_ND), logp_NV, across.copied(output_size(self.model.config)))

    @classmethod
    def load(cls, pretrained: Pretrained, precision: str, device: torch.device) -> Self:
        """With the checkpoint's own weights."""
        dtype = resolve_dtype(precision, device)
        return cls(pretrained, pretrained.load_weights().pop, device, dtype)
