"""All that builds the network, as plain values."""

from dataclasses import dataclass, replace
from typing import Self

from segre_dist.config import LoraConfig, RevisionMemory


@dataclass(frozen=True)
class Architecture:
    """A backbone's sizes, by their names in `transformers`, and its traits. A new trait's default must be BART's."""

    vocab_size: int
    d_model: int
    max_position_embeddings: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int
    activation_function: str
    scale_embedding: bool
    pad_token_id: int | None  # whose embedding is not trained
    dropout: float
    attention_dropout: float
    activation_dropout: float
    norm_first: bool = False  # in each sublayer; a stack then ends in a norm
    embedding_norm: bool = True
    learned_positions: bool = True
    position_offset: int = 2  # unused rows at the start of the position tables
    has_first_token: bool = True
    unknown_word_id: int | None = None  # of a vocabulary of words
    from_scratch: bool = False
    head_width: int | None = None  # if the heads do not add up to d_model
    biases: bool = True  # of linear layers
    rms_norm_eps: float | None = None  # with it, norms neither centre nor shift
    gated: bool = False  # the feed-forward layer
    relative_buckets: int = 0  # with them, self-attention has a bias by distance, and there are no position tables
    relative_reach: int = 0  # the distance from which that bias stays the same
    scales_attention: bool = True
    scales_output: bool = False
    drops_output: bool = False  # of a stack
    has_own_head: bool = False  # an output layer apart from the embeddings
    overflows_float16: bool = False

    def head_widths(self) -> set[int]:
        return {
            self.head_width or self.d_model // x for x in (self.encoder_attention_heads, self.decoder_attention_heads)
        }


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    dropout: float
    targets: tuple[str, ...]

    @classmethod
    def of(cls, config: LoraConfig) -> Self | None:
        return (
            cls(config.rank, config.alpha or config.rank, config.dropout, config.target_names) if config.rank else None
        )


@dataclass(frozen=True)
class ModelSpec:
    backbone: Architecture
    revises: bool = False  # whether there is a second encoder
    pointer: bool = False
    revision_memory: RevisionMemory = "source+draft"
    drafts: int = 1
    window: int | None = None  # the tokens that the first encoder reads at once, if not the whole text
    lora: Lora | None = None  # in training

    @property
    def copied_unknown(self) -> int | None:
        """The id of the unknown word, if a pointer can copy such words. Their own ids then follow the vocabulary's."""
        return self.backbone.unknown_word_id if self.pointer else None

    @property
    def output_size(self) -> int:
        """How many ids the model can write."""
        return self.backbone.vocab_size + (0 if self.copied_unknown is None else self.backbone.max_position_embeddings)

    def with_dropout(self, dropout: float | None) -> Self:
        if dropout is None:
            return self
        old = self.backbone
        attention, activation = min(old.attention_dropout, dropout), min(old.activation_dropout, dropout)
        return replace(
            self, backbone=replace(old, dropout=dropout, attention_dropout=attention, activation_dropout=activation)
        )
