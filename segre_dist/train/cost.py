"""What training costs in memory and in operations, by formula. See docs/memory.md."""

from collections.abc import Sequence

from segre_dist.model.batch import Request
from segre_dist.model.spec import Architecture

# For each trained parameter, the bytes that every rank holds and those that the ranks share out; then fixed buffers.
_ENGINES = {
    "single": (16, 0, 0),
    "ddp": (18, 0, 0),
    "zero1": (8, 16, 0),
    "zero2": (4, 20, 0),
    "zero3": (0, 20, 4e8),
    "zero3_offload": (0, 0, 8e8),
    "fsdp": (0, 16, 0),
}
# Dense bf16, in TFLOP/s by NVIDIA's data sheets. The first that a card's name holds counts.
_PEAK_RATES = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312, "L40S": 362}


def peak_rate(card: str) -> float | None:
    return next((1e12 * rate for name, rate in _PEAK_RATES.items() if name in card), None)


def state_bytes(trained: int, side: int, engine: str, ranks: int) -> float:
    """A GPU's peak in a 16-bit type, less the activations, for so many parameters in the model and in side models."""
    whole, shared, buffers = _ENGINES[engine]
    # On every rank: the side models in fp32, and the weights as a pass has rounded them.
    return 4 * side + trained * (2 + whole + shared / ranks) + buffers


def activation_bytes(config: Architecture, source: int, draft: int, targets: int, fused_norm: bool = True) -> int:
    """What so many tokens leave for the backward pass, in a 16-bit type."""
    width = config.d_model
    norm = (2 if fused_norm else 5) * width  # the reference keeps an fp32 sum and a dropout mask
    attention, queries, keys = 10 * width + norm, 6 * width + norm, (4 if fused_norm else 6) * width
    encoder, decoder = (attention + 2 * width + 4 * x + norm for x in (config.encoder_ffn_dim, config.decoder_ffn_dim))
    encoders = source * (encoder + keys) + draft * (encoder + queries)
    # The source's keys and values are gathered for both paths.
    decoders = targets * (decoder + queries) + (source + draft) * keys + source * 4 * width
    return config.encoder_layers * encoders + config.decoder_layers * decoders


def layer_operations(config: Architecture, lengths: Sequence[int], hidden: int, seen_share: float = 1.0) -> float:
    """Of self-attention and feed-forward."""
    width = config.d_model
    return sum(n * (8 * width**2 + 4 * width * hidden) + 4 * width * n * n * seen_share for n in lengths)


def cross_operations(config: Architecture, queries: int, keys: int, projected: int) -> int:
    width = config.d_model
    return queries * (4 * width**2 + 4 * width * keys) + 4 * width**2 * projected


def first_operations(config: Architecture, source: int) -> float:
    return config.encoder_layers * layer_operations(config, [source], config.encoder_ffn_dim)


def second_operations(config: Architecture, lengths: Sequence[int], source: int, projected: int) -> float:
    own = layer_operations(config, lengths, config.encoder_ffn_dim)
    return config.encoder_layers * (own + cross_operations(config, sum(lengths), source, projected))


def forward_operations(config: Architecture, request: Request) -> float:
    """The floating-point operations of the trained model's matmuls. Masked scores count nothing."""
    source, draft = len(request.source), 0 if request.draft is None else len(request.draft)
    drafted, revised = ([len(text.tokens) for text in texts] for texts in (request.drafted, request.revised))
    decoder = layer_operations(config, drafted + revised, config.decoder_ffn_dim, 0.5)
    decoder += cross_operations(config, sum(drafted), source, source)
    decoder += cross_operations(config, sum(revised), source + draft, draft)
    encoders = first_operations(config, source) + (second_operations(config, [draft], source, source) if draft else 0)
    return encoders + config.decoder_layers * decoder + 2 * config.d_model * config.vocab_size * sum(drafted + revised)
