"""Checkpoints: whole fp32 tensors by name in safetensors files, and one JSON record. They fit any engine.

A checkpoint's folder gets its name only when it is complete. The one before it stays until the next is begun.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from segre_dist.errors import Damaged
from segre_dist.model.tensor_files import write_tensors
from segre_dist.parallel.engine import MOMENTS, Engine, Slot
from segre_dist.store.atomic import atomic_folder, remove_folders
from segre_dist.store.run_folder import RunFolder, TrainState
from segre_dist.store.tensors import verify
from segre_dist.train.disk import writing

_PART_BYTES = 1 << 29  # on a CPU, rank 0 holds about this much more at a time
_PARTS = "part-*.safetensors"
_SLOTS: tuple[Slot, ...] = ("weight", *MOMENTS)


def verified_state(folder: RunFolder, checkpoint: Path) -> TrainState:
    fields, parts = folder.state_in(checkpoint).read(), sorted(checkpoint.glob(_PARTS))
    if not fields or len(parts) < (fields.get("parts") or 1):
        raise Damaged(f"The checkpoint {checkpoint} is damaged: it lacks a file.")
    for path in parts:
        verify(path)
    return TrainState(**fields)


def remove_others(folder: RunFolder, step: int) -> None:
    others = [path for path in folder.saved_checkpoints() if path != folder.checkpoint(step)]
    remove_folders([*others, *folder.checkpoints.glob(".step-*")])


class Writer:
    """On a GPU, rank 0 copies the whole checkpoint to the host, and writes it while training goes on."""

    def __init__(self, folder: RunFolder, engine: Engine, side_models: nn.Module, step: int) -> None:
        self._folder, self._engine, self._side_models, self._saved_step = folder, engine, side_models, step
        self._thread, self._writing = ThreadPoolExecutor(1), list[Future[None]]()

    def save(self, state: TrainState) -> None:
        """At the last checkpoint's own step, only the state is written again."""
        self.finish()
        world, previous, self._saved_step = self._engine.world, self._saved_step, state.step
        parts = self._parts() if state.step != previous else None
        if not world.is_main:
            deque(parts or (), maxlen=0)  # reading a tensor is a collective, so every rank walks the parts
        elif parts and world.device.type == "cuda":
            self._writing.append(self._thread.submit(self._write, state, asdict(state), list(parts), previous))
        else:
            self._write(state, asdict(state), parts, previous)
        world.barrier()

    def finish(self) -> None:
        """Waits until the last checkpoint is whole, and raises what went wrong in writing it."""
        while self._writing:
            self._writing.pop().result()

    def _parts(self) -> Iterator[dict[str, Tensor]]:
        world = self._engine.world
        for part in _parts(_tensors(self._engine, self._side_models), keep=world.is_main):
            yield part
            world.barrier()

    def _write(
        self, state: TrainState, fields: dict[str, Any], parts: Iterable[dict[str, Tensor]] | None, previous: int
    ) -> None:
        folder, target = self._folder, self._folder.checkpoint(fields["step"])
        with ExitStack() as stack:
            if parts is not None:
                remove_others(folder, previous)
                stack.enter_context(writing(target))
                target = stack.enter_context(atomic_folder(target))
                for index, part in enumerate(parts):
                    write_tensors(target / _PARTS.replace("*", f"{index:03d}"), part)
                    state.parts = index + 1
            folder.state_in(target).write(fields | {"parts": state.parts})


class Reader:
    def __init__(self, checkpoint: Path) -> None:
        self._checkpoint = checkpoint
        self._paths: dict[str, Path] = {}
        for path in checkpoint.glob(_PARTS):
            with self._reporting_damage(), safe_open(path, "pt") as part:
                self._paths |= dict.fromkeys(part.keys(), path)

    def weight(self, name: str) -> Tensor:
        return self._tensor(f"weight/{name}")

    def restore(self, engine: Engine, side_models: nn.Module, step: int) -> None:
        """All but the weights, with which the engine's model was built."""
        for slot in MOMENTS:
            engine.write_moments(slot, partial(self._moment, slot))
        for name, tensor in side_models.state_dict().items():
            tensor.copy_(self._tensor(f"side/{name}"))
        engine.set_updates(step)
        engine.world.barrier()

    def _moment(self, slot: Slot, name: str) -> Tensor:
        return self._tensor(f"{slot}/{name}")

    def _tensor(self, key: str) -> Tensor:
        # A map that stayed open would keep the whole checkpoint in this process's memory.
        with self._reporting_damage(), safe_open(self._paths[key], "pt") as part:
            return part.get_tensor(key)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, SafetensorError) as error:
            raise Damaged(f"The checkpoint {self._checkpoint} is damaged or incomplete: {error}") from None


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
