"""Arrow files: written whole or not at all, and read through a memory map."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from segre_dist.errors import UserError
from segre_dist.store.atomic import atomic_file

TOKENS = pa.list_(pa.int32())


def write_table(path: Path, schema: pa.Schema, batches: Iterable[Mapping[str, Any]]) -> None:
    with atomic_file(path) as partial, pa.ipc.new_stream(str(partial), schema) as writer:
        for columns in batches:
            writer.write_batch(pa.RecordBatch.from_pydict(columns, schema))


def open_table(path: Path) -> pa.Table:
    try:
        # The table keeps the map alive, and the file descriptor is free again at once.
        with pa.memory_map(str(path)) as mapped:
            return pa.ipc.open_stream(mapped).read_all()
    except (pa.ArrowInvalid, OSError) as error:
        raise UserError(f"{path} cannot be read ({error}). Delete it, and the next run makes it again.") from None
