"""Ends a rank whose neighbour has died.

NCCL does not notice a dead peer on the same node, and `srun` by default lets the others wait for it. So the ranks form
a ring of gloo connections that carry a single message, at a clean end. A connection that closes before that is a death.
"""

import os
import sys
import threading
import time
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from segre_dist.errors import UserError

_MEETING, _FOREVER = timedelta(minutes=10), timedelta(days=365)
_GRACE = 5.0  # seconds in which a rank that has met the same error can report it itself


def lost_rank(rank: int, other: str) -> str:
    return (
        f"Rank {rank} ends because {other} has ended. If no error stands above, that one was killed, perhaps for "
        "lack of memory. The same command resumes from the last checkpoint."
    )


class Lifeline:
    def __init__(self, rank: int, size: int) -> None:
        self._rank, self._previous, self._next = rank, (rank - 1) % size, (rank + 1) % size
        try:
            self._group = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=_MEETING))
        except RuntimeError as error:
            raise UserError(
                f"Rank {rank} cannot reach its neighbours through gloo, as where a host's name resolves to loopback. "
                f"Name the network interface in GLOO_SOCKET_IFNAME, in slurm/site.sh. ({error})"
            ) from None
        self._watch = threading.Thread(target=self._listen, daemon=True)
        self._watch.start()

    def _listen(self) -> None:
        try:
            self._group.recv([torch.zeros(1)], self._previous, 0).wait(_FOREVER)
        except RuntimeError:
            time.sleep(_GRACE)
            print(f"Error: {lost_rank(self._rank, f'rank {self._previous}')}", file=sys.stderr, flush=True)
            os._exit(1)

    def close(self) -> None:
        dist.send(torch.zeros(1), self._next, self._group)
        self._watch.join()
