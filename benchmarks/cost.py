"""What an update of the default objective costs, by formula. See docs/memory.md."""

from collections.abc import Iterable, Sequence
from functools import cache

from segre_dist.data.tokenizer import Text
from segre_dist.model.batch import Request
from segre_dist.model.seq2seq import Encoders, Seq2Seq
from segre_dist.model.spec import Architecture, ModelSpec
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
# For each trained parameter, the bytes that a rank sends in each micro-batch, and once in an update.
_TRAFFIC = {"zero1": (0, 12), "zero2": (8, 4), "zero3": (12, 0), "zero3_offload": (12, 0), "fsdp": (12, 0)}


def operations(config: Architecture, request: Request, frozen: bool = False, stock: bool = False) -> int:
    """The floating-point operations of the matmuls that one document needs.

    A backward pass counts as two forward ones. Masked scores and whatever is computed again count nothing. A `frozen`
    first encoder runs once, and `stock` modules pad the texts and project the memory for each of them.
    """
    width, source, draft = config.d_model, len(request.source), 0 if request.draft is None else len(request.draft)

    def padded(texts: Iterable[Text]) -> list[int]:
        lengths = [len(text.tokens) for text in texts]
        return [max(lengths)] * len(lengths) if stock else lengths

    def layer(lengths: Sequence[int], hidden: int, seen_share: float = 1.0) -> float:
        return sum(n * (8 * width**2 + 4 * width * hidden) + 4 * width * n * n * seen_share for n in lengths)

    def across(lengths: Sequence[int], keys: int, new_keys: int) -> int:
        projected = keys * len(lengths) if stock else new_keys
        return sum(lengths) * (4 * width**2 + 4 * width * keys) + 4 * width**2 * projected

    def second(lengths: Sequence[int]) -> float:
        return config.encoder_layers * (layer(lengths, config.encoder_ffn_dim) + across(lengths, source, source))

    drafted, revised = padded(request.drafted), padded(request.revised)
    decoder = layer(drafted + revised, config.decoder_ffn_dim, 0.5)
    decoder += across(drafted, source, source) + across(revised, source + draft, draft)
    distinct = {one.tokens.tobytes(): one for one in request.texts}.values()
    pool = max(request.drafted, request.revised, key=len)
    momentum = second(padded(pool if stock else distinct))
    first = config.encoder_layers * layer([source], config.encoder_ffn_dim)
    logits = 2 * width * config.vocab_size * sum(drafted + revised)
    whole = 3 * (first + second([draft]) + config.decoder_layers * decoder + logits) + first + momentum
    return round(whole - frozen * (3 * first + logits + config.encoder_layers * 4 * width**2 * source))


@cache
def _parameters(config: Architecture) -> tuple[int, int]:
    spec = ModelSpec(config, revises=True)
    return count_parameters(Seq2Seq, spec), count_parameters(Encoders, spec)


def traffic(config: Architecture, engine: str, micro_batches: int) -> int:
    """The bytes that a rank sends in an update, in a ring of many. Split weights are also gathered for the momentum."""
    (trained, momentum), (each, once) = _parameters(config), _TRAFFIC[engine]
    return trained * (each * micro_batches + once) + (0 if once else 4 * momentum)


def state_gb(config: Architecture, engine: str = "single", ranks: int = 1) -> float:
    """A GPU's peak in a 16-bit type, less the activations."""
    trained, momentum = _parameters(config)
    whole, shared, buffers = _ENGINES[engine]
    # On every rank: the fp32 momentum encoders, and both models' weights as autocast has rounded them.
    always = 4 * momentum + 2 * (trained + momentum)
    return (always + trained * (whole + shared / ranks) + buffers) / 1e9


def memory_gb(config: Architecture, micro_batch: Sequence[Request], engine: str = "single", ranks: int = 1) -> float:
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
