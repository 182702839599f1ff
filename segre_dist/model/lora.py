"""Low-rank adaptation (Hu et al., 2022): out = W x + alpha / rank * B A x, where only A and B are trained.

The frozen tensors are plain attributes and no parameters. So no engine shards or sends them, no checkpoint holds them,
and every copy of the model shares them.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from segre_dist.model.layers import Linear
from segre_dist.model.spec import Lora

type Read = Callable[[str], Tensor]


def is_frozen(name: str) -> bool:
    return not (name.endswith((".lora_A", ".lora_B")) or name.startswith("pointer."))


def is_adapted(module: str, lora: Lora) -> bool:
    """The second encoder's cross-attention starts with a zero output, and would stay silent without an adapter."""
    own = module.rpartition(".")[2]
    is_silent = module.startswith("reviser.") and module.endswith("encoder_attn.out_proj")
    return ("fc1" if own == "gate" else own) in lora.targets or is_silent


def add_adapters(model: nn.Module, lora: Lora) -> None:
    for name, module in model.named_modules():
        if isinstance(module, Linear) and is_adapted(name, lora):
            module.lora = lora
            module.lora_A = nn.Parameter(torch.empty(lora.rank, module.in_features))
            module.lora_B = nn.Parameter(torch.empty(module.out_features, lora.rank))


def initial_adapters(model: nn.Module, seed: int) -> dict[str, Tensor]:
    """As in PEFT: A is uniform within 1 / sqrt(inputs), and B is zero."""
    generator, weights = torch.Generator().manual_seed(seed), {}
    for name, x in model.named_parameters():
        if name.endswith(".lora_A"):
            weights[name] = (2 * torch.rand(x.shape, generator=generator) - 1) * x.shape[1] ** -0.5
        elif name.endswith(".lora_B"):
            weights[name] = torch.zeros(x.shape)
    return weights


def share_frozen(model: nn.Module, read: Read, device: torch.device) -> None:
    """A tensor that is read under two names, as the second encoder's are, goes to the device once."""
    given = {name: read(name) for name, _ in model.named_parameters() if is_frozen(name)}
    moved = {key: x.to(device) for key, x in {id(x): x for x in given.values()}.items()}
    vars(model)["frozen"] = {name: moved[id(x)] for name, x in given.items()}
    for name, tensor in frozen(model).items():
        owner, _, own = name.rpartition(".")
        delattr(module := model.get_submodule(owner), own)
        vars(module)[own] = tensor


def frozen(model: nn.Module) -> dict[str, Tensor]:
    return vars(model).get("frozen", {})


def merged(read: Read, lora: Lora | None) -> Read:
    """The weights of the same model without adapters."""

    def read_merged(name: str) -> Tensor:
        module = name.removesuffix(".weight")
        if lora is None or module == name or not is_adapted(module, lora):
            return read(name)
        return read(name).addmm(read(f"{module}.lora_B"), read(f"{module}.lora_A"), alpha=lora.alpha / lora.rank)

    return read_merged
