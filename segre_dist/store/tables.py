"""Arrow files: written whole or not at all, and read through a memory map.

The CRC-32 of the stream follows its end, where other readers stop. The schema says that it is there.
"""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from segre_dist import console
from segre_dist.errors import Damaged
from segre_dist.store.atomic import atomic_file

TOKENS = pa.list_(pa.int32())
_CHECKED = {b"checksum": b"crc32"}


def _mapped(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as mapped:  # the buffer keeps the map alive, without a file descriptor
        return mapped.read_buffer()


def write_table(path: Path, schema: pa.Schema, batches: Iterable[Mapping[str, Any]]) -> None:
    with atomic_file(path) as partial:
        with pa.ipc.new_stream(str(partial), schema.with_metadata(_CHECKED)) as writer:
            for columns in batches:
                writer.write_batch(pa.RecordBatch.from_pydict(columns, schema))
        with partial.open("ab") as stream:
            stream.write(zlib.crc32(_mapped(partial)).to_bytes(4))


def open_table(path: Path, is_checked: bool = False) -> pa.Table:
    try:
        content = _mapped(path)
        reader = pa.ipc.open_stream(content)
        has_checksum = not is_checked and reader.schema.metadata == _CHECKED
        if has_checksum and zlib.crc32(content[:-4]).to_bytes(4) != content[-4:].to_pybytes():
            raise Damaged(f"{path} is damaged: its checksum is wrong.")
        return reader.read_all()
    except (pa.ArrowException, OSError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from None


def is_whole(path: Path) -> bool:
    """For a table that can be made again. A damaged one is named and removed."""
    try:
        return path.exists() and open_table(path) is not None
    except Damaged as error:
        console.warn(f"{error} It is made again.")
        path.unlink(missing_ok=True)
        return False
