"""Parquet files, and Hugging Face data sets: saved ones, copies of the hub's, and the hub's own."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from segre_dist.errors import UserError
from segre_dist.readers.lines import File
from segre_dist.readers.row import Row

_BATCH_ROWS = 256


def numbered(records: Iterable[Mapping[str, Any]], name: str) -> Iterator[Row]:
    return (Row(fields, f"{name}, row {number}") for number, fields in enumerate(records, 1))


def read_parquet(file: File) -> Iterator[Row]:
    try:
        batches = pq.ParquetFile(file.path).iter_batches(_BATCH_ROWS)
        yield from numbered((fields for batch in batches for fields in batch.to_pylist()), file.name)
    except pa.ArrowException as error:
        raise UserError(f"{file.name} cannot be read as Parquet: {error}") from None


def is_saved_dataset(folder: Path) -> bool:
    return (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()


def open_dataset(location: str, split: str, config: str | None) -> Any:
    import datasets  # slow to import, and files do not need it

    try:
        if is_saved_dataset(Path(location)):
            return datasets.load_from_disk(location)
        return datasets.load_dataset(location, config, split=split)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise UserError(f"cannot load the data set {location}: {' '.join(str(error).split())}") from error
