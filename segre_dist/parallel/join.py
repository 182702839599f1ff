"""Forms the world from the processes that a launcher started. A lone process opens no port."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from segre_dist import console
from segre_dist.errors import UserError
from segre_dist.model.precision import default_device
from segre_dist.parallel.launch import Launch, find_launch, given_gpus
from segre_dist.parallel.lifeline import Lifeline, lost_rank
from segre_dist.parallel.world import StoppedTogether, World

_MEETING_TIMEOUT = timedelta(minutes=10)
# Other ranks wait this long while one tokenises a corpus, writes a checkpoint or ends its last shard of candidates.
# DeepSpeed's own groups allow only ten minutes, so whatever reads or writes a disk ends in one of our barriers.
_TIMEOUT = timedelta(hours=2)


@contextmanager
def join_world(engine: str | None = None) -> Iterator[World]:
    """Only rank 0 prints. An `engine` that shards gets a process group even if the launcher started one rank."""
    launch = find_launch()
    device = _device(launch)
    if launch is None or (launch.size == 1 and engine in (None, "single")):
        yield World(device)
        return
    # DeepSpeed reads its device's index from here.
    os.environ["LOCAL_RANK"] = str(launch.local_rank if device.index is None else device.index)
    world = World(device, launch.rank, launch.size, _meet(launch, device))
    if not world.is_main:
        console.silence()
    lifeline = Lifeline(world.rank, world.size) if world.size > 1 else None
    stop = None
    try:
        yield world
    except StoppedTogether as stopped:
        stop = stopped
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise ConnectionError(f"{lost_rank(world.rank, 'another rank')} ({error})") from None
        raise
    world.barrier()
    if lifeline:
        lifeline.close()
    dist.destroy_process_group()
    if stop:
        raise stop


def _device(launch: Launch | None) -> torch.device:
    device = default_device()
    # An empty CUDA_VISIBLE_DEVICES is how a user asks for the CPU.
    if device.type != "cuda" and given_gpus() and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        raise UserError(
            f"SLURM gave this job {given_gpus()} GPUs on {socket.gethostname()}, and torch {torch.__version__} sees "
            "none. Install a CUDA build of torch that fits the driver, or load the missing module in slurm/site.sh."
        )
    if device.type == "cuda" and launch:
        # An index into the visible devices, of which a task may have been given only its own.
        device = torch.device("cuda", launch.local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    return device


def _meet(launch: Launch, device: torch.device) -> dist.Store:
    try:
        store, rank, size = next(dist.rendezvous(launch.url, launch.rank, launch.size, timeout=_MEETING_TIMEOUT))
    except dist.DistError as error:
        raise UserError(
            f"Rank {launch.rank} cannot meet the others at {launch.place}. Set MASTER_PORT or MASTER_ADDR. ({error})"
        ) from None
    store.set_timeout(_TIMEOUT)
    backend = "nccl" if device.type == "cuda" else "gloo"
    if device.type == "cuda":
        _refuse_shared_cards(store, rank, size, device)
    try:
        # With a device, NCCL connects now. Later, its errors would pass for a lost rank or a lack of memory.
        card = device if device.type == "cuda" else None
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT, device_id=card)
    except RuntimeError as error:
        raise UserError(
            f"Rank {rank} cannot set up {backend}. Name the network interface in {backend.upper()}_SOCKET_IFNAME, "
            f"in slurm/site.sh. ({error})"
        ) from None
    return store


def _refuse_shared_cards(store: dist.Store, rank: int, size: int, device: torch.device) -> None:
    """Each rank may see only its own card as number 0, so they compare the cards' ids."""
    own = f"{socket.gethostname()} {torch.cuda.get_device_properties(device).uuid}".encode()
    store.set(f"segre/card/{rank}", own.decode())
    if len(sharing := [other for other in range(size) if store.get(f"segre/card/{other}") == own]) > 1:
        raise UserError(
            f"Ranks {', '.join(map(str, sharing))} would share one GPU on {socket.gethostname()}. "
            "Start one rank for each GPU."
        )
