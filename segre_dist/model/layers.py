"""Transformer layers with the parameter names of BART and PEGASUS, on packed tokens.

A layer does not know how its queries find their keys. It is handed an `Attend` for that, so the same layer trains on
packed batches and decodes from caches.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.activations import ACT2FN

from segre_dist.model.relative import RelativeBias
from segre_dist.model.spec import Architecture, Lora
from segre_kernels.attention import BiasedAttention, Segments, implementation, packed_attention
from segre_kernels.backend import FAILED, INTERPRETED, why_not_triton
from segre_kernels.linear import compute_dtype, linear
from segre_kernels.norm import add_norm


def describe_kernels(config: Architecture, device: torch.device, dtype: torch.dtype) -> str:
    """For the log: what a model of this shape runs on, and why if that is not the fastest."""
    attention = sorted({implementation(device, dtype, width).name for width in config.head_widths()})
    attention += ["padded SDPA with the position bias"] * bool(config.relative_buckets and device.type == "cuda")
    obstacle = why_not_triton(device)
    kernels = f"reference ({obstacle})" if obstacle else "Triton, interpreted" if INTERPRETED else "Triton"
    failed = f"; the reference in place of {', '.join(sorted(FAILED))}" if FAILED else ""
    return f"attention: {' and '.join(attention)}; other kernels: {kernels}{failed}"


class Attend(Protocol):
    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        """`kv` is the keys and values that the layer has just projected, or empty if it had no memory to project."""


class SelfAttend(Attend, Protocol):
    def with_bias(self, bias_HR: Tensor) -> Attend:
        """For one pass, with this added to the scores by the key's distance from the query."""


@dataclass(frozen=True)
class PackedAttend:
    segments: Segments
    rows_M: Tensor | None = None  # picks the segments' keys, so that a row which two of them share is projected once

    def __call__(self, layer: int, q_NHE: Tensor, kv: Sequence[Tensor], dropout: float) -> Tensor:
        k_MHE, v_MHE = kv if self.rows_M is None else [x.index_select(0, self.rows_M) for x in kv]
        return packed_attention(q_NHE, k_MHE, v_MHE, self.segments, dropout)

    def with_bias(self, bias_HR: Tensor) -> Attend:
        attend = BiasedAttention(bias_HR, self.segments.queries, self.segments.causal)
        return lambda layer, q_NHE, kv, dropout: attend(q_NHE, kv[0], kv[1], dropout)


def within(lengths: Sequence[int], causal: bool = False) -> PackedAttend:
    """Each text attends to itself."""
    return PackedAttend(Segments(lengths, lengths, causal))


class Linear(nn.Linear):
    lora_A: Tensor
    lora_B: Tensor
    lora: Lora | None = None

    def forward(self, input: Tensor) -> Tensor:
        out_NO = linear(input, self.weight, self.bias)
        if self.lora is None:
            return out_NO
        low_NR = F.linear(F.dropout(input, self.lora.dropout, self.training), self.lora_A)
        return out_NO.addmm(low_NR, self.lora_B.T.to(low_NR), alpha=self.lora.alpha / self.lora.rank)


class Norm(nn.LayerNorm):
    def forward(self, input: Tensor, update_ND: Tensor | None = None, dropout: float = 0.0) -> Tensor:
        """Of `input` plus the update after dropout. The sum is formed here so that one kernel can do all three."""
        if update_ND is None:
            return super().forward(input)
        return add_norm(input, update_ND, self.weight, self.bias, self.eps, dropout if self.training else 0.0)


def _norm(config: Architecture) -> nn.Module:
    return nn.RMSNorm(config.d_model, config.rms_norm_eps) if config.rms_norm_eps else Norm(config.d_model)


class Attention(nn.Module):
    def __init__(self, config: Architecture, heads: int, layer: int) -> None:
        super().__init__()
        self.heads, self.layer, self.dropout = heads, layer, config.attention_dropout
        inner = heads * config.head_width if config.head_width else config.d_model
        self.q_proj, self.k_proj, self.v_proj = (Linear(config.d_model, inner, config.biases) for _ in range(3))
        self.out_proj = Linear(inner, config.d_model, config.biases)
        self._unscale = None if config.scales_attention else (inner // heads) ** 0.5  # since every kernel scales
        # Either may take the place of its parts, in a flat block or a decoding copy.
        self.qkv_proj: nn.Module | None = None
        self.kv_proj: nn.Module | None = None

    def keys_and_values(self, memory_MD: Tensor) -> Sequence[Tensor]:
        if self.kv_proj is not None:
            return self.kv_proj(memory_MD).unflatten(1, (2, self.heads, -1)).unbind(1)
        return [project(memory_MD).unflatten(1, (self.heads, -1)) for project in (self.k_proj, self.v_proj)]

    def forward(self, x_ND: Tensor, memory_MD: Tensor | None, attend: Attend) -> Tensor:
        # Autocast would cast an input again for each projection, and keep every copy for the backward pass.
        cast_ND = x_ND.to(compute_dtype(x_ND))
        if self.qkv_proj is not None:
            q_NHE, *kv = self.qkv_proj(cast_ND).unflatten(1, (3, self.heads, -1)).unbind(1)
        else:
            memory_MD = cast_ND if memory_MD is x_ND else memory_MD
            kv = [] if memory_MD is None else self.keys_and_values(memory_MD.to(cast_ND))
            q_NHE = self.q_proj(cast_ND).unflatten(1, (self.heads, -1))
        q_NHE = q_NHE * self._unscale if self._unscale else q_NHE
        return self.out_proj(attend(self.layer, q_NHE, kv, self.dropout if self.training else 0.0).flatten(1))


class Layer(nn.Module):
    """Self-attention, cross-attention if `cross`, and feed-forward, each with its norm after it or before it."""

    def __init__(self, config: Architecture, heads: int, hidden: int, cross: bool, index: int) -> None:
        super().__init__()
        self.dropout, self.activation_dropout = config.dropout, config.activation_dropout
        self.norm_first = config.norm_first
        self.self_attn = Attention(config, heads, index)
        self.self_attn_layer_norm = _norm(config)
        if cross:
            self.encoder_attn = Attention(config, config.decoder_attention_heads, index)
            self.encoder_attn_layer_norm = _norm(config)
        self.fc1, self.fc2 = (
            Linear(config.d_model, hidden, config.biases),
            Linear(hidden, config.d_model, config.biases),
        )
        self.gate = Linear(config.d_model, hidden, config.biases) if config.gated else None
        self.activation = ACT2FN[config.activation_function]
        self.final_layer_norm = _norm(config)
        before = "final" if self.norm_first else "encoder_attn" if cross else "self_attn"
        self.norm_before_feed_forward = f"{before}_layer_norm"
        self.with_weights: Callable[[Tensor], AbstractContextManager[Any]] = nullcontext  # see flat.py

    def forward(self, x_ND: Tensor, memory_MD: Tensor | None, own: Attend, across: Attend | None) -> Tensor:
        with self.with_weights(x_ND):
            x_ND = self._sublayer(x_ND, self.self_attn_layer_norm, lambda x: self.self_attn(x, x, own))
            if across is not None:
                attend = partial(self.encoder_attn, memory_MD=memory_MD, attend=across)
                x_ND = self._sublayer(x_ND, self.encoder_attn_layer_norm, attend)
            return self._sublayer(x_ND, self.final_layer_norm, self._feed_forward)

    def _sublayer(self, x_ND: Tensor, norm: nn.Module, update: Callable[[Tensor], Tensor]) -> Tensor:
        if self.norm_first:
            return x_ND + F.dropout(update(norm(x_ND)), self.dropout, self.training)
        return norm(x_ND, update(x_ND), self.dropout)

    def _feed_forward(self, x_ND: Tensor) -> Tensor:
        hidden_NF = self.activation(self.fc1(x_ND))
        hidden_NF = hidden_NF if self.gate is None else hidden_NF * self.gate(x_ND)
        return self.fc2(F.dropout(hidden_NF, self.activation_dropout, self.training))


class Stack(nn.Module):
    def __init__(
        self, config: Architecture, depth: int, heads: int, hidden: int, cross: bool, causal: bool = False
    ) -> None:
        super().__init__()
        self.relative_bias = RelativeBias(config, heads, causal) if config.relative_buckets else None
        self._output_dropout = config.dropout * config.drops_output
        self.layers = nn.ModuleList(Layer(config, heads, hidden, cross, index) for index in range(depth))
        self.layer_norm = _norm(config) if config.norm_first else nn.Identity()
        self.activation_checkpointing = False

    def cross_attentions(self) -> list[Attention]:
        return [layer.encoder_attn for layer in self.modules() if isinstance(layer, Layer)]

    def forward(
        self, x_ND: Tensor, attend: SelfAttend, across: Attend | None = None, memory_MD: Tensor | None = None
    ) -> Tensor:
        own = attend if self.relative_bias is None else attend.with_bias(self.relative_bias())
        # Also after frozen embeddings, since ZeRO-3 ends a block's backward pass when its input has a gradient.
        if self.training:
            x_ND.requires_grad_()
        for layer in self.layers:
            if self.activation_checkpointing and self.training:
                x_ND = checkpoint(layer, x_ND, memory_MD, own, across, use_reentrant=False)
            else:
                x_ND = layer(x_ND, memory_MD, own, across)
        return F.dropout(self.layer_norm(x_ND), self._output_dropout, self.training)


class InputStack(Stack):
    """A stack with position embeddings of its own."""

    def __init__(self, config: Architecture, depth: int, heads: int, hidden: int, cross: bool) -> None:
        super().__init__(config, depth, heads, hidden, cross, causal=cross)
        self.dropout, self._offset = config.dropout, config.position_offset
        if not config.relative_buckets:
            self.embed_positions = nn.Embedding(config.max_position_embeddings + self._offset, config.d_model)
            self.embed_positions.requires_grad_(config.learned_positions)
        self.layernorm_embedding = _norm(config) if config.embedding_norm else nn.Identity()

    def position(self, embedded_ND: Tensor, positions_N: Tensor) -> Tensor:
        if self.relative_bias is None:
            embedded_ND = embedded_ND + self.embed_positions(positions_N + self._offset)
        return F.dropout(self.layernorm_embedding(embedded_ND), self.dropout, self.training)
