"""Parquet files, and Hugging Face data sets: saved ones, copies of the hub's, and the hub's own."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from segre_dist.config import Split
from segre_dist.errors import Missing, UserError
from segre_dist.readers.lines import File
from segre_dist.readers.row import Row

_BATCH_ROWS = 256
SPLIT_NAMES: dict[Split, tuple[str, ...]] = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test",),
}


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


def open_dataset(location: str, split: Split, config: str | None) -> tuple[Any, list[Path]]:
    """With a folder's files. They are streamed, since `datasets` finds its cached copy by the card alone."""
    import datasets  # slow to import, and files do not need it

    folder = Path(location)
    try:
        if is_saved_dataset(folder):
            saved = datasets.load_from_disk(location).with_format(None)
            return saved, sorted(path for path in folder.iterdir() if path.is_file())
        if not folder.is_dir():
            whole = datasets.load_dataset(location, config)
            return whole[_own_name(split, whole)], []
        builder = datasets.load_dataset_builder(location, config)
        files = builder.config.data_files[name := _own_name(split, builder.config.data_files)]
        return builder.as_streaming_dataset(name), [*map(Path, files), *folder.glob("README.md")]
    except (OSError, ValueError, RuntimeError, yaml.YAMLError, datasets.exceptions.DatasetsError) as error:
        raise Missing(f"cannot load the data set {location}: {' '.join(str(error).split())}") from error


def _own_name(split: Split, splits: Iterable[Any]) -> str:
    names = list(map(str, splits))
    if found := [name for usual in SPLIT_NAMES[split] for name in names if name.lower() == usual]:
        return found[0]
    raise ValueError(f"it has no {split} split, only {', '.join(names)}.")


def dataset_rows(dataset: Any, name: str) -> Iterator[Row]:
    try:
        yield from numbered(dataset, name)
    except (OSError, ValueError, TypeError, pa.ArrowException) as error:
        raise UserError(f"cannot read the data set {name}: {' '.join(str(error).split())}") from error
