"""Checkpoints: whole fp32 tensors by name in safetensors files, and one JSON record. They fit any engine.

A checkpoint's folder gets its name only when it is complete, and older ones go only after that.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from segre_dist.errors import UserError
from segre_dist.parallel.engine import MOMENTS, Engine, Slot
from segre_dist.parallel.world import World
from segre_dist.store.atomic import atomic_folder, remove_folders
from segre_dist.store.records import read_record, write_record
from segre_dist.train.disk import writing

VERSION = 2  # version 1 had no `unlogged`, `loss_scale` or `online` in its state
_PART_BYTES = 1 << 29  # rank 0 holds about this much on the host at a time
_SLOTS: tuple[Slot, ...] = ("weight", *MOMENTS)


def _of_step(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}"


def latest(folder: Path) -> Path | None:
    return max(folder.glob("step-*"), default=None)


def read_state(checkpoint: Path) -> dict[str, Any]:
    return read_record(checkpoint / "state.json", VERSION)


def save(folder: Path, state: Mapping[str, Any], engine: Engine, side_models: nn.Module) -> None:
    world, target = engine.world, _of_step(folder, state["step"])
    with ExitStack() as stack:
        if world.is_main:
            older = list(folder.glob("step-*"))
            remove_folders(folder.glob(".step-*"))
            stack.enter_context(writing(target))
            partial = stack.enter_context(atomic_folder(target))
        # Reading a tensor is a collective, so every rank walks the parts.
        for index, part in enumerate(_parts(_tensors(engine, side_models), keep=world.is_main)):
            if world.is_main:
                save_file(part, partial / f"part-{index:03d}.safetensors")
            world.barrier()
        if world.is_main:
            write_record(partial / "state.json", VERSION, state)
    if world.is_main:
        remove_folders(older)
    world.barrier()


def replace_state(folder: Path, state: Mapping[str, Any], world: World) -> None:
    """For a step whose tensors are saved already."""
    if world.is_main:
        write_record(_of_step(folder, state["step"]) / "state.json", VERSION, state)
    world.barrier()


class Reader:
    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint = checkpoint
        self._paths: dict[str, Path] = {}
        for path in checkpoint.glob("part-*.safetensors"):
            with self._reporting_damage(), safe_open(path, "pt") as part:
                self._paths |= dict.fromkeys(part.keys(), path)

    def weight(self, name: str) -> Tensor:
        return self._tensor(f"weight/{name}")

    def restore(self, engine: Engine, side_models: nn.Module) -> None:
        """All but the weights, with which the engine's model was built."""
        for slot in MOMENTS:
            for name in engine.names(slot):
                engine.write_moment(name, slot, self._tensor(f"{slot}/{name}"))
        for name, tensor in side_models.state_dict().items():
            tensor.copy_(self._tensor(f"side/{name}"))
        engine.set_updates(read_state(self._checkpoint)["step"])
        engine.world.barrier()

    def _tensor(self, key: str) -> Tensor:
        # A map that stayed open would keep the whole checkpoint in this process's memory.
        with self._reporting_damage(), safe_open(self._paths[key], "pt") as part:
            return part.get_tensor(key)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, SafetensorError) as error:
            raise UserError(f"The checkpoint {self._checkpoint} is damaged or incomplete: {error}") from None


def _tensors(engine: Engine, side_models: nn.Module) -> Iterator[tuple[str, Tensor]]:
    for slot in _SLOTS:
        for name in engine.names(slot):
            yield f"{slot}/{name}", engine.read(name, slot)
    for name, tensor in side_models.state_dict().items():
        yield f"side/{name}", tensor


def _parts(tensors: Iterator[tuple[str, Tensor]], keep: bool) -> Iterator[dict[str, Tensor]]:
    part: dict[str, Tensor] = {}
    size = 0
    for key, tensor in tensors:
        if size >= _PART_BYTES:
            yield part
            part, size = {}, 0
        if keep:
            part[key] = tensor.to("cpu", copy=True)
        size += tensor.nbytes
    yield part
