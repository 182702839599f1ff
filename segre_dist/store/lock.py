"""One writer for a folder, on any shared file system.

File locks outlive a dead node on NFS 3 and are often switched off on Lustre, so this is a lease. Leases are numbered
files, and the highest counts. Creating the next one is atomic, so only one contender wins. The holder keeps rewriting
its file, and a contender watches the content change: no two clocks are compared, and opening a file gets past the NFS
attribute cache.
"""

import json
import os
import socket
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from segre_dist.errors import UserError

_BEAT = 1.0  # seconds
_SILENCE = 60.0  # after which the holder counts as dead
_RECORD_BYTES = 512  # a fixed size, so that a beat needs no free space


class Busy(UserError):
    """Another job is writing the folder."""


def _identity() -> dict[str, Any]:
    restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
    return {"host": socket.gethostname(), "pid": os.getpid(), "job": os.environ.get("SLURM_JOB_ID"), "run": restarts}


def _is_gone(holder: dict[str, Any]) -> bool:
    """Whether that is certain without waiting."""
    own = _identity()
    if holder["released"] or (own["job"] and holder["job"] == own["job"] and holder["run"] < own["run"]):
        return True
    if holder["host"] == own["host"]:
        with suppress(PermissionError):
            try:
                os.kill(holder["pid"], 0)
            except ProcessLookupError:
                return True
    return False


class Lock:
    def __init__(self, folder: Path, silence: float = _SILENCE) -> None:
        """Takes the folder, or raises `Busy`."""
        self._folder, self._leases, self._silence = folder, folder / ".lock", silence
        self._leases.mkdir(parents=True, exist_ok=True)
        while not self._take():
            pass
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep, daemon=True)
        self._heart.start()

    def release(self) -> None:
        self._released.set()
        self._heart.join()

    def _numbers(self) -> list[int]:
        return sorted(int(path.name) for path in self._leases.iterdir() if path.name.isdigit())

    def _take(self) -> bool:
        earlier = self._numbers()
        self._number = max(earlier, default=0) + 1
        try:
            if earlier:
                self._outlive(self._leases / str(earlier[-1]))
            (self._leases / str(self._number)).touch(exist_ok=False)
        except (FileExistsError, FileNotFoundError):  # another contender was quicker
            return False
        if self._is_superseded():
            return False
        try:
            self._write(0)
        except OSError as error:
            (self._leases / str(self._number)).unlink()  # which the next job would take for a holder's
            raise UserError(f"Cannot write in {self._folder}: {error}.") from None
        for number in earlier:
            (self._leases / str(number)).unlink(missing_ok=True)
        return True

    def _outlive(self, lease: Path) -> None:
        first, deadline = lease.read_bytes(), time.monotonic() + self._silence
        while time.monotonic() < deadline:
            content = lease.read_bytes()
            with suppress(json.JSONDecodeError):  # the holder has not written it yet
                holder = json.loads(content)
                if _is_gone(holder):
                    return
                if content != first:
                    job = f" (SLURM job {holder['job']})" if holder["job"] else ""
                    raise Busy(
                        f"{self._folder} is in use by process {holder['pid']} on {holder['host']}{job}. "
                        "Wait for it, or choose another output_dir."
                    )
            time.sleep(_BEAT / 10)

    def _is_superseded(self) -> bool:
        return max(self._numbers(), default=0) > self._number

    def _write(self, beat: int, released: bool = False) -> None:
        with (self._leases / str(self._number)).open("r+") as stream:
            stream.write(json.dumps({**_identity(), "beat": beat, "released": released}).ljust(_RECORD_BYTES))

    def _keep(self) -> None:
        for beat in count(1):
            released = self._released.wait(_BEAT)
            with suppress(OSError):  # the job's own writes report a failing disk
                if self._is_superseded():
                    print(f"Error: another job took {self._folder} over while this one stood still.", file=sys.stderr)
                    os._exit(1)
                self._write(beat, released)
            if released:
                return
