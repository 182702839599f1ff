"""What this machine has: packages, devices, launchers and engines."""

import platform
import shutil
from collections.abc import Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import Literal, NamedTuple

import torch
from transformers import BartConfig

from segre_dist import __version__
from segre_dist.model.backbones import architecture_of
from segre_dist.model.layers import describe_kernels
from segre_dist.model.precision import resolve_dtype
from segre_kernels.backend import why_not_fused, why_not_triton

# Each engine, with the package that it needs.
ENGINES = {
    "single": "torch",
    "ddp": "torch",
    "fsdp": "torch",
    **dict.fromkeys(["zero1", "zero2", "zero3", "zero3_offload"], "deepspeed"),
}


class Finding(NamedTuple):
    subject: str
    found: str
    status: Literal["ok", "note", "failed"] = "ok"
    advice: str = ""


def versions() -> dict[str, str | None]:
    def version(package: str) -> str | None:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return None

    packages = ("torch", "transformers", "triton", "flash-attn", "deepspeed")
    return {"python": platform.python_version(), "segre-dist": __version__} | {name: version(name) for name in packages}


def has_engine(name: str) -> bool:
    return find_spec(ENGINES[name]) is not None


def device_name(device: torch.device) -> str:
    if device.type != "cuda":
        return f"CPU ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name}, sm_{card.major}{card.minor}, {card.total_memory / 1e9:.0f} GB"


def findings(device: torch.device) -> Iterator[Finding]:
    yield Finding("versions", ", ".join(f"{name} {version}" for name, version in versions().items() if version))
    if device.type == "cuda":
        for index in range(torch.cuda.device_count()):
            yield Finding(f"GPU {index}", device_name(torch.device("cuda", index)))
    else:
        advice = "This torch has no CUDA. To use an NVIDIA GPU, install a CUDA build of it."
        if torch.version.cuda:
            advice = "torch sees no GPU. If there is one, check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        yield Finding("device", device_name(device), "note", advice)

    dtype = resolve_dtype("auto", device)
    kernels = Finding("kernels", f"{dtype}; {describe_kernels(architecture_of(BartConfig()), device, dtype)}")
    if why_not_triton(device) and not why_not_fused(device):
        kernels = kernels._replace(
            status="note", advice="Install triton, gcc and Python's headers for faster search and training."
        )
    yield kernels

    launchers = [name for name in ("torchrun", "deepspeed", "srun", "sbatch") if shutil.which(name)]
    if launchers:
        yield Finding("launchers", ", ".join(launchers))
    else:
        yield Finding("launchers", "none on PATH", "note", "Activate the environment to get `torchrun`.")
    engines = Finding("engines", ", ".join(filter(has_engine, ENGINES)))
    if not all(map(has_engine, ENGINES)):
        engines = engines._replace(status="note", advice="For the ZeRO engines, run `pip install deepspeed`.")
    yield engines
