"""What an update of the default objective costs, by formula. See docs/memory.md."""

from collections.abc import Sequence

from transformers import BartConfig

from segre_dist.data.packing import Request
from segre_dist.model.segre import Encoders, SeGRe
from segre_dist.model.weights import count_parameters

_LOGITS_BYTES = 2 << 26  # one chunk of the output layer
# For each trained parameter, the bytes that every rank holds and those that the ranks share out; then fixed buffers.
_ENGINES = {
    "single": (16, 0, 0),
    "zero1": (8, 16, 0),
    "zero2": (4, 20, 0),
    "zero3": (0, 20, 4e8),
    "zero3_offload": (0, 0, 8e8),
    "fsdp": (0, 16, 0),
}


def operations(config: BartConfig, request: Request) -> int:
    """The floating-point operations of the matrix products that one document needs.

    A backward pass counts as two forward ones. Padding, masked scores and whatever is computed again count nothing.
    """
    width, source, draft = config.d_model, len(request.source), 0 if request.draft is None else len(request.draft)

    def layer(lengths: Sequence[int], hidden: int, seen_share: float = 1.0) -> float:
        return sum(n * (8 * width**2 + 4 * width * hidden) + 4 * width * n * n * seen_share for n in lengths)

    def across(queries: int, keys: int) -> int:
        return queries * (4 * width**2 + 4 * width * keys)

    def encoders(lengths: Sequence[int]) -> float:
        hidden = config.encoder_ffn_dim
        second = layer(lengths, hidden) + across(sum(lengths), source) + 4 * width**2 * source
        return config.encoder_layers * (layer([source], hidden) + second)

    drafted, revised = ([len(text.tokens) for text in texts] for texts in (request.drafted, request.revised))
    decoder_layer = layer(drafted + revised, config.decoder_ffn_dim, 0.5) + 4 * width**2 * (source + draft)
    decoder_layer += across(sum(drafted), source) + across(sum(revised), source + draft)
    decoder = config.decoder_layers * decoder_layer + 2 * width * config.vocab_size * sum(drafted + revised)
    momentum = encoders([len(text) for text in {one.tokens.tobytes(): one.tokens for one in request.texts}.values()])
    return round(3 * (encoders([draft]) + decoder) + momentum)


def state_gb(config: BartConfig, engine: str = "single", ranks: int = 1) -> float:
    """A GPU's peak in a 16-bit type, less the activations."""
    trained, momentum = (count_parameters(kind, config, True) for kind in (SeGRe, Encoders))
    whole, shared, buffers = _ENGINES[engine]
    # On every rank: the fp32 momentum encoders, and both models' weights as autocast has rounded them.
    always = 4 * momentum + 2 * (trained + momentum)
    return (always + trained * (whole + shared / ranks) + buffers) / 1e9


def memory_gb(config: BartConfig, micro_batch: Sequence[Request], engine: str = "single", ranks: int = 1) -> float:
    """The peak in a 16-bit type."""
    # Bytes that a token leaves for the backward pass. A norm keeps an fp32 sum and a dropout mask.
    width = config.d_model
    norm = 5 * width
    attention, queries, keys = 10 * width + norm, 6 * width + norm, 6 * width
    encoder, decoder = (
        attention + 2 * width + 4 * ffn + norm for ffn in (config.encoder_ffn_dim, config.decoder_ffn_dim)
    )
    activations = 0
    for request in micro_batch:
        source, targets = len(request.source), sum(len(text.tokens) for text in request.texts)
        draft = request.size - source - targets
        activations += config.encoder_layers * (source * (encoder + keys) + draft * (encoder + queries))
        # The source's keys and values are gathered for both paths.
        activations += config.decoder_layers * (targets * (decoder + queries) + (source + draft) * keys)
        activations += config.decoder_layers * source * 4 * width
    return state_gb(config, engine, ranks) + (activations + _LOGITS_BYTES) / 1e9
