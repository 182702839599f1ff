"""The model: E1 reads the source, E2 (the reviser) reads a draft beside it, and one decoder writes from either."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segre_dist.config import Freeze
from segre_dist.model import pointer
from segre_dist.model.batch import PackedTexts, ScoreBatch
from segre_dist.model.layers import InputStack, Layer, PackedAttend, Stack, within
from segre_dist.model.spec import ModelSpec
from segre_dist.model.windows import Windows
from segre_kernels.attention import Segments
from segre_kernels.logprobs import token_logprobs


class TokenScores(NamedTuple):
    logp_N: Tensor  # of the target
    mean_logp_N: Tensor  # over the vocabulary, for label smoothing
    coverage_N: Tensor | None = None  # these two where the requests ask for them
    logp_RV: Tensor | None = None
    frozen_source_MD: Tensor | None = None  # E1's states, if it is frozen: any copy of it would give the same


class Encoders(nn.Module):
    """The embeddings, E1 and E2: all that the semantic reward needs. Parameter names are those of `Seq2Seq`."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec, self.config = spec, (config := spec.backbone)
        # The root owns the table because the output layer reads it too, and a sharded engine lends a parameter only
        # for the forward pass of its owner.
        self.shared = nn.Parameter(torch.empty(config.vocab_size, config.d_model))
        shape = (config, config.encoder_layers, config.encoder_attention_heads, config.encoder_ffn_dim)
        self.encoder = InputStack(*shape, cross=False)
        self.reviser = Stack(*shape, cross=True) if spec.revises else None

    def embed(self, tokens_N: Tensor) -> Tensor:
        if (unknown := self.spec.copied_unknown) is not None:
            tokens_N = tokens_N.masked_fill(tokens_N >= len(self.shared), unknown)
        embedded_ND = F.embedding(tokens_N, self.shared, self.config.pad_token_id)
        return embedded_ND * self.config.d_model**0.5 if self.config.scale_embedding else embedded_ND

    def encoder_input(self, texts: PackedTexts) -> Tensor:
        """The input of E1 and of E2."""
        return self.encoder.position(self.embed(texts.tokens_N), texts.positions_N)

    def encode(self, texts: PackedTexts) -> Tensor:
        return self._encode(self.embed(texts.tokens_N), texts)

    def _encode(self, embedded_ND: Tensor, texts: PackedTexts) -> Tensor:
        if self.spec.window is None:
            return self.encoder(self.encoder.position(embedded_ND, texts.positions_N), within(texts.lengths))
        token_W, positions_W, lengths, kept_N = Windows.of(texts.lengths, self.spec.window, embedded_ND.device)
        x_WD = self.encoder.position(embedded_ND.index_select(0, token_W), positions_W)
        return self.encoder(x_WD, within(lengths)).index_select(0, kept_N)

    def relate(
        self,
        sources: PackedTexts,
        texts: PackedTexts,
        tokens_per_source: Sequence[int],
        source_MD: Tensor | None = None,
    ) -> Tensor:
        """E2(E1(source), text), where each source has a run of consecutive texts. `source_MD` saves E1's pass."""
        source_MD = self.encode(sources) if source_MD is None else source_MD
        return self._revise(self.encoder_input(texts), texts, source_MD, Segments(tokens_per_source, sources.lengths))

    def _revise(self, x_ND: Tensor, texts: PackedTexts, source_MD: Tensor, cross: Segments) -> Tensor:
        if self.reviser is None:
            raise RuntimeError("This model was built without a second encoder.")
        return self.reviser(x_ND, within(texts.lengths), PackedAttend(cross), source_MD)


class Seq2Seq(Encoders):
    """Without a reviser, this is the backbone."""

    final_logits_bias: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        config = spec.backbone
        self.decoder = InputStack(
            config, config.decoder_layers, config.decoder_attention_heads, config.decoder_ffn_dim, cross=True
        )
        self.lm_head = nn.Parameter(torch.empty_like(self.shared)) if config.has_own_head else None
        self.pointer = nn.Linear(config.d_model, 1) if spec.pointer else None  # the logit of p_gen
        self.register_buffer("final_logits_bias", torch.zeros(1, config.vocab_size))
        # A key bias cancels in the softmax, and Adam would turn its gradient's rounding noise into full-size steps.
        for name, parameter in self.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and not name.endswith("k_proj.bias"))

    @property
    def head_VD(self) -> Tensor:
        return self.shared if self.lm_head is None else self.lm_head

    def for_head(self, hidden_ND: Tensor) -> Tensor:
        return hidden_ND * self.config.d_model**-0.5 if self.config.scales_output else hidden_ND

    def blocks(self) -> list[Layer]:
        """The units of sharding and of activation checkpointing."""
        return [module for module in self.modules() if isinstance(module, Layer)]

    def freeze(self, part: Freeze) -> None:
        """The frozen part has no gradient and no dropout."""
        if part == "encoder":
            self.shared.requires_grad_(False)
            self.encoder.requires_grad_(False).eval()

    def checkpoint_activations(self, enabled: bool) -> None:
        for module in self.modules():
            if isinstance(module, Stack):
                module.activation_checkpointing = enabled

    def forward(self, batch: ScoreBatch) -> TokenScores:
        """Runs each layer once."""
        frozen_source_MD = None
        if not self.encoder.training and self.training:
            with torch.no_grad():
                frozen_source_MD = self.encode(batch.sources)
        hidden_ND, tap = self.decode(batch, frozen_source_MD)
        known_N, bias_V = batch.targets_N < len(self.shared), self.final_logits_bias[0]
        logp_N, mean_logp_N = token_logprobs(
            last_ND := self.for_head(hidden_ND), self.head_VD, bias_V, batch.targets_N * known_N
        )
        rows_R, logp_RV, coverage_N = batch.distribution_R, None, None
        if rows_R is not None:
            logp_RV = F.linear(last_ND[rows_R], self.head_VD, bias_V).log_softmax(1, dtype=torch.float32)
        if self.pointer is None and not batch.coverage:
            return TokenScores(logp_N, mean_logp_N, None, logp_RV, frozen_source_MD)

        attention = pointer.CopyAttention(batch, tap)
        if batch.coverage:
            coverage_N = attention.coverage()
        if self.pointer is not None:
            gate_N1 = self.pointer(hidden_ND)
            logp_N = pointer.mix(gate_N1[:, 0], logp_N.masked_fill(~known_N, -torch.inf), attention.on_targets())
            if logp_RV is not None and rows_R is not None:
                logp_RV = pointer.mix_all(gate_N1[rows_R], logp_RV, attention.on_ids(rows_R, self.spec.output_size))
        return TokenScores(logp_N, mean_logp_N, coverage_N, logp_RV, frozen_source_MD)

    def decode(self, batch: ScoreBatch, memory_MD: Tensor | None = None) -> tuple[Tensor, pointer.Tap]:
        """The decoder's last states, and what its last cross-attention was given. `memory_MD` saves E1's pass."""
        sources, drafts, inputs = batch.sources, batch.drafts, batch.inputs
        # One lookup for all three, since the gradient of each lookup is as large as the table.
        tokens = [texts.tokens_N for texts in (sources, inputs, drafts) if texts is not None]
        embedded = self.embed(torch.cat(tokens)).split([len(part) for part in tokens])

        if memory_MD is None:
            memory_MD = self._encode(embedded[0], sources)
        if drafts is not None:
            x_ND = self.encoder.position(embedded[2], drafts.positions_N)
            draft_ND = self._revise(x_ND, drafts, memory_MD, Segments(drafts.lengths, sources.lengths))
            memory_MD = torch.cat([memory_MD, draft_ND])
        tap = pointer.Tap(PackedAttend(batch.cross, batch.memory_rows_M), self.config.decoder_layers)
        x_ND = self.decoder.position(embedded[1], inputs.positions_N)
        return self.decoder(x_ND, within(inputs.lengths, causal=True), tap, memory_MD), tap
