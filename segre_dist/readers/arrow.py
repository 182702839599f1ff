"""Parquet files, and Hugging Face data sets: saved ones, copies of the hub's, and the hub's own."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from segre_dist.errors import Missing, UserError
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


def open_dataset(location: str, split: str, config: str | None) -> tuple[Any, list[Path]]:
    """With a folder's files. They are streamed, since `datasets` finds its cached copy by the card alone."""
    import datasets  # slow to import, and files do not need it

    folder = Path(location)
    try:
        if is_saved_dataset(folder):
            return datasets.load_from_disk(location), sorted(path for path in folder.iterdir() if path.is_file())
        if not folder.is_dir():
            return datasets.load_dataset(location, config, split=split), []
        builder = datasets.load_dataset_builder(location, config)
        rows, files = builder.as_streaming_dataset(split), builder.config.data_files[split]
        return rows, [*map(Path, files), *folder.glob("README.md")]
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise Missing(f"cannot load the data set {location}: {' '.join(str(error).split())}") from error


def dataset_rows(dataset: Any, name: str) -> Iterator[Row]:
    try:
        yield from numbered(dataset, name)
    except (OSError, ValueError, TypeError, pa.ArrowException) as error:
        raise UserError(f"cannot read the data set {name}: {' '.join(str(error).split())}") from error
