"""The settings that follow from the card: the engine, the size of a micro-batch, and which ones a graph replays."""

from dataclasses import replace
from importlib.util import find_spec
from typing import NamedTuple

import torch

from segre_dist.config import Config
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.spec import ModelSpec
from segre_dist.model.weights import count_parameters
from segre_dist.objectives import objective_class
from segre_dist.parallel.select import engine_name
from segre_dist.parallel.world import World
from segre_dist.parallel.zero_settings import zero_file
from segre_dist.train import cost
from segre_kernels.attention import implementation
from segre_kernels.backend import free_memory, uses_triton, why_not_fused

CPU_TOKENS = 4096  # which is also the least that makes an engine fit
_USABLE = 0.85  # of the free memory. The rest is for the allocator's gaps, NCCL, and a pass of the side models
_MOST_REPLAYED = 12_288  # tokens. A larger micro-batch keeps the GPU busy while the host launches it


class Fit(NamedTuple):
    engine: str
    micro_batch_tokens: int
    replayed_tokens: int = 0  # the most in a micro-batch that runs as CUDA graphs

    def __str__(self) -> str:
        graphs = f", as CUDA graphs up to {self.replayed_tokens:,}" if self.replayed_tokens else ""
        return f"engine {self.engine}, micro-batches of up to {self.micro_batch_tokens:,} tokens{graphs}"


def fit(config: Config, spec: ModelSpec, dtype: torch.dtype, world: World) -> Fit:
    """Call it before the model is on the device. All ranks get the same."""
    engine, given = engine_name(config, world), config.train.micro_batch_tokens
    if world.device.type != "cuda":
        return Fit(engine, given or CPU_TOKENS)
    torch.cuda.empty_cache()
    views = world.gather((free_memory(world.device), _can_replay(config, spec, dtype, world.device)))
    room, objective = _USABLE * min(free for free, _ in views), objective_class(config.objective)
    trained, side = count_parameters(Seq2Seq, spec), objective.side_parameters(config.objective, spec)
    if objective.uses_candidates and config.candidates.refresh_every:  # the decoding copy, and a moving average
        side += trained // 2 + trained * bool(config.candidates.momentum)
    if spec.lora:  # the frozen weights, also as a pass has rounded them
        side += count_parameters(Seq2Seq, replace(spec, lora=None)) * 3 // 2
    token = _token_bytes(config, spec, dtype, world.device)

    def tokens(name: str, extra: int = 0) -> int:
        return int((room - cost.state_bytes(trained, side, _kind(name), world.size) - extra) / token)

    if config.engine is None and world.size > 1:
        fastest_first = ["ddp", *["zero2"] * bool(find_spec("deepspeed"))]
        engine = next((name for name in fastest_first if tokens(name) >= (given or CPU_TOKENS)), "fsdp")
    # Graphs keep their gradients twice, and their activations apart from those of a warm-up or a larger micro-batch.
    with_graphs = tokens(engine, 8 * trained)
    replayed = min(_MOST_REPLAYED, with_graphs // 3, with_graphs - (given or 0))
    if replayed >= CPU_TOKENS and all(can for _, can in views) and not _kind(engine).startswith(("zero3", "fsdp")):
        return Fit(engine, given or with_graphs - replayed, replayed)
    return Fit(engine, given or max(1, tokens(engine)))


def _kind(engine: str) -> str:
    file = zero_file(engine)
    return f"zero{file.stage}{'_offload' * (file.stage == 3 and file.offloads_optimizer)}" if file else engine


def _token_bytes(config: Config, spec: ModelSpec, dtype: torch.dtype, device: torch.device) -> float:
    backbone = spec.backbone
    is_fused = uses_triton(device, "norm") and not backbone.norm_first
    kept = max(cost.activation_bytes(backbone, source, 0, 1 - source, is_fused) for source in (0, 1))
    # Windows overlap by half. A gate keeps more, and so does attention that is padded for a position bias.
    kept *= (2 if spec.window else 1) * (2 if backbone.gated or backbone.relative_buckets else 1)
    if config.train.activation_checkpointing:  # each layer's input, and one layer's activations
        layers = backbone.encoder_layers + backbone.decoder_layers
        kept = 4 * backbone.d_model * layers + 4 * kept // layers
    # A pointer and coverage hold each query's attention, and SLiC the reference's whole distributions.
    weights = 12 * backbone.decoder_attention_heads * backbone.max_position_embeddings
    needs_more = spec.pointer or config.objective.coverage_weight or config.objective.name == "slic"
    return 1.1 * kept * dtype.itemsize / 2 + weights * bool(needs_more)


def _can_replay(config: Config, spec: ModelSpec, dtype: torch.dtype, device: torch.device) -> bool:
    backbone = spec.backbone
    is_fused = all(implementation(device, dtype, width).is_fused for width in backbone.head_widths())
    is_fused = is_fused and not (backbone.relative_buckets or spec.window)  # whose shapes follow each text's length
    obstacle = why_not_fused(device, "training graphs") or spec.pointer or config.train.activation_checkpointing
    return is_fused and not (obstacle or config.objective.coverage_weight)
