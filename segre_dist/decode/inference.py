"""A plain, whole, no-gradient copy of a model, laid out for decoding."""

from dataclasses import replace
from typing import Self

import torch
from torch import Tensor

from segre_dist.decode.cache import CopyingCrossCache
from segre_dist.decode.prepack import prepack
from segre_dist.model.folder import ModelFolder
from segre_dist.model.layers import Attend, SelfAttend
from segre_dist.model.lora import merged
from segre_dist.model.pointer import mix_all
from segre_dist.model.precision import resolve_dtype
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import ReadWeight, skeleton
from segre_kernels.packed_weights import packed, quantized


class InferenceModel:
    def __init__(self, pretrained: ModelFolder, read: ReadWeight, device: torch.device, dtype: torch.dtype) -> None:
        """With int8, all but the linear layers is fp32."""
        self.pretrained, self.device = pretrained, device
        pretrained.check_dtype(dtype)
        model, int8 = skeleton(Seq2Seq, replace(pretrained.spec, lora=None)), dtype == torch.int8
        read = merged(read, pretrained.spec.lora)
        self.model = prepack(model, lambda name: read(name).to(device, torch.float32 if int8 else dtype), int8)
        table = (model.head_VD.data, model.final_logits_bias[0])
        self.output_layer = quantized(*table) if int8 else packed(*table)

    def next_logits(self, tokens_N: Tensor, positions_N: Tensor, own: SelfAttend, across: Attend) -> Tensor:
        """One pass of the decoder, N x V. A CUDA graph replays it, so it must read no value on the host."""
        decoder = self.model.decoder
        x_ND = decoder.position(self.model.embed(tokens_N), positions_N)
        hidden_ND = decoder(x_ND, own, across)
        logits_NV = self.output_layer(self.model.for_head(hidden_ND))
        if self.model.pointer is None or not isinstance(across, CopyingCrossCache):
            return logits_NV
        logp_NV = logits_NV.log_softmax(1, dtype=torch.float32)
        return mix_all(self.model.pointer(hidden_ND), logp_NV, across.copied(self.model.spec.output_size))

    @classmethod
    def load(cls, pretrained: ModelFolder, precision: str, device: torch.device) -> Self:
        """With the checkpoint's own weights."""
        dtype = resolve_dtype(precision, device)
        return cls(pretrained, pretrained.load_weights().pop, device, dtype)
