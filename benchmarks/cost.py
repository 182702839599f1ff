"""What an update of the default objective costs, by formula. See docs/memory.md."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from segre_dist.data.tokenizer import Text
from segre_dist.model.batch import Request
from segre_dist.model.seq2seq import Encoders, Seq2Seq
from segre_dist.model.spec import Architecture, ModelSpec
from segre_dist.model.weights import count_parameters
from segre_dist.train import cost

_LOGITS_BYTES = 2 << 26  # one chunk of the output layer
# For each trained parameter, the bytes that a rank sends in each micro-batch, and once in an update.
_TRAFFIC = {"ddp": (0, 4), "zero1": (0, 8), "zero2": (4, 4), "zero3": (6, 0), "zero3_offload": (6, 0), "fsdp": (6, 0)}


def operations(config: Architecture, request: Request, frozen: bool = False, stock: bool = False) -> int:
    """The floating-point operations of the matmuls that one document needs.

    A backward pass counts as two forward ones. Masked scores and whatever is computed again count nothing. A `frozen`
    first encoder runs once, and `stock` modules pad the texts and project the memory for each of them.
    """
    width, source, draft = config.d_model, len(request.source), 0 if request.draft is None else len(request.draft)

    def padded(texts: Sequence[Text]) -> list[Text]:
        return [max(texts, key=lambda text: len(text.tokens))] * len(texts) if stock else list(texts)

    scored = replace(request, drafted=padded(request.drafted), revised=padded(request.revised))
    forward, first = cost.forward_operations(config, scored), cost.first_operations(config, source)
    if stock:
        again = (len(request.drafted) - 1) * source + len(request.revised) * (source + draft) - draft
        forward += config.decoder_layers * 4 * width**2 * again
    distinct = list({one.tokens.tobytes(): one for one in request.texts}.values())
    rewarded = [len(x.tokens) for x in padded(max(request.drafted, request.revised, key=len) if stock else distinct)]
    momentum = cost.second_operations(config, rewarded, source, source * (len(rewarded) if stock else 1))
    logits = 2 * width * config.vocab_size * sum(len(text.tokens) for text in scored.texts)
    saved = 3 * first + logits + config.encoder_layers * 4 * width**2 * source
    return round(3 * forward + first + momentum - frozen * saved)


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
    return cost.state_bytes(*_parameters(config), engine, ranks) / 1e9


def memory_gb(
    config: Architecture, micro_batch: Sequence[Request], engine: str = "single", ranks: int = 1, fused: bool = True
) -> float:
    """The peak in a 16-bit type."""
    activations = 0
    for request in micro_batch:
        source, targets = len(request.source), sum(len(text.tokens) for text in request.texts)
        activations += cost.activation_bytes(config, source, request.size - source - targets, targets, fused)
    return state_gb(config, engine, ranks) + (activations + _LOGITS_BYTES) / 1e9
