"""Safetensors files with the CRC-32 of their data in their metadata. Files from other writers have none."""

import json
import zlib
from pathlib import Path
from typing import BinaryIO

from segre_dist.errors import Damaged

UNSEALED = {"format": "pt", "crc32": "0" * 8}  # the metadata to write a file with, before `seal`


def _header_and_checksum(stream: BinaryIO, always: bool) -> tuple[dict[str, dict[str, str]], int, str | None]:
    size, checksum = int.from_bytes(stream.read(8), "little"), 0
    header = json.loads(stream.read(min(size, 1 << 27)))
    if not (always or "crc32" in header.get("__metadata__", {})):
        return header, size, None
    while block := stream.read(1 << 20):
        checksum = zlib.crc32(block, checksum)
    return header, size, f"{checksum:08x}"


def seal(path: Path) -> None:
    """This also fixes the order of the metadata, so that equal tensors give equal files."""
    with path.open("r+b") as stream:
        header, size, checksum = _header_and_checksum(stream, always=True)
        sealed = header | {"__metadata__": UNSEALED | {"crc32": checksum}}
        stream.seek(8)
        stream.write(json.dumps(sealed, separators=(",", ":")).encode().ljust(size))


def verify(path: Path) -> None:
    try:
        with path.open("rb") as stream:
            header, _, checksum = _header_and_checksum(stream, always=False)
    except (ValueError, FileNotFoundError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from None
    if checksum and checksum != header["__metadata__"]["crc32"]:
        raise Damaged(f"{path} is damaged: its checksum is wrong.")
