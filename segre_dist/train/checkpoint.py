"""Checkpoints: whole fp32 tensors by name in safetensors files, and one JSON record. They fit any engine.

A checkpoint's folder gets its name only when it is complete, and older ones go only after that.
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from segre_dist.errors import UserError
from segre_dist.files import atomic_folder, read_record, write_record
from segre_dist.parallel.engine import MOMENTS, Engine, Slot

VERSION = 1
_PART_BYTES = 1 << 29  # rank 0 holds about this much on the host at a time
_SLOTS: tuple[Slot, ...] = ("weight", *MOMENTS)


def latest(folder: Path) -> Path | None:
    return max(folder.glob("step-*"), default=None)


def read_state(checkpoint: Path) -> dict[str, Any]:
    return read_record(checkpoint / "state.json", VERSION)


def save(folder: Path, state: Mapping[str, Any], engine: Engine, side_models: nn.Module) -> None:
    tensors = _tensors(engine, side_models)
    if engine.world.is_main:
        older = [*folder.glob("step-*"), *folder.glob(".step-*")]
        with atomic_folder(folder / f"step-{state['step']:09d}") as partial:
            for index, part in enumerate(_parts(tensors)):
                save_file(part, partial / f"part-{index:03d}.safetensors")
            write_record(partial / "state.json", VERSION, state)
        for path in older:
            shutil.rmtree(path, ignore_errors=True)
    else:
        for _ in tensors:  # reading a tensor is a collective
            pass
    engine.world.barrier()


def load(checkpoint: Path, engine: Engine, side_models: nn.Module) -> None:
    try:
        with ExitStack() as stack:
            parts = [stack.enter_context(safe_open(path, "pt")) for path in checkpoint.glob("part-*.safetensors")]
            holders = {key: part for part in parts for key in part.keys()}  # noqa: SIM118
            for slot in _SLOTS:
                for name in engine.names(slot):
                    engine.write(name, slot, holders[f"{slot}/{name}"].get_tensor(f"{slot}/{name}"))
            for name, tensor in side_models.state_dict().items():
                tensor.copy_(holders[f"side/{name}"].get_tensor(f"side/{name}"))
    except (KeyError, SafetensorError) as error:
        raise UserError(f"The checkpoint {checkpoint} is damaged or incomplete: {error}") from None
    engine.set_updates(read_state(checkpoint)["step"])


def _tensors(engine: Engine, side_models: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for slot in _SLOTS:
        for name in engine.names(slot):
            yield f"{slot}/{name}", engine.read(name, slot)
    for name, tensor in side_models.state_dict().items():
        yield f"side/{name}", tensor


def _parts(tensors: Iterator[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    part: dict[str, Tensor] = {}
    size = 0
    for key, tensor in tensors:
        if size >= _PART_BYTES:
            yield part
            part, size = {}, 0
        part[key] = tensor.to("cpu", copy=True)
        size += tensor.nbytes
    yield part
