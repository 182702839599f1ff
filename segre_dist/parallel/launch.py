"""Who started this process, and where its ranks meet. It is all read from the environment, so nothing needs ssh."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

_PORTS = range(20_000, 32_000)  # below the ephemeral range, where any outgoing connection might already sit


@dataclass(frozen=True)
class Launch:
    rank: int
    size: int
    local_rank: int
    url: str  # of the rendezvous

    @property
    def place(self) -> str:
        return "{MASTER_ADDR}:{MASTER_PORT}".format_map(os.environ) if self.url == "env://" else self.url


def find_launch() -> Launch | None:
    """Under `deepspeed`, `torchrun` or `srun`. A batch script and an interactive shell are not launches."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env:
        return Launch(int(env["RANK"]), int(env["WORLD_SIZE"]), int(env.get("LOCAL_RANK", 0)), "env://")
    if "SLURM_STEP_NUM_TASKS" not in env or "SLURM_PTY_PORT" in env:
        return None
    return Launch(int(env["SLURM_PROCID"]), int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_LOCALID"]), _slurm_url())


def _slurm_url() -> str:
    env = os.environ
    job, step = int(env["SLURM_JOB_ID"]), int(env["SLURM_STEP_ID"])
    if env["SLURM_STEP_NUM_NODES"] == "1" and "MASTER_PORT" not in env:
        # They meet in a local file, and the system picks every port. No killed step can have left one of this name.
        name = f"segre-{job}-{step}-{env.get('SLURM_RESTART_COUNT', 0)}-{env.get('SLURM_SRUN_COMM_PORT')}"
        return (Path(tempfile.gettempdir()) / name).as_uri()
    # Rank 0 is on the first node of a list such as gpu[007-009,012],fat1.
    first_node = re.sub(r"\[(\d+)[^\]]*\]", r"\1", env["SLURM_STEP_NODELIST"]).split(",")[0]
    port = env.get("MASTER_PORT") or _PORTS[(job + 1009 * step) % len(_PORTS)]
    return f"tcp://{env.get('MASTER_ADDR') or first_node}:{port}"


def given_gpus() -> int:
    """How many SLURM has given this job on this node."""
    return int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
