"""Files and folders that are either whole or absent."""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        _sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _previous(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to fill, which takes the place of `folder` if the block succeeds. One writer at a time."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for path in [*partial.iterdir(), partial]:
            _sync(path)
        recover_folder(folder)
        if folder.exists():
            folder.rename(_previous(folder))
        partial.rename(folder)
        _sync(folder.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
        recover_folder(folder)


def recover_folder(folder: Path) -> None:
    """Finishes or undoes a swap of `atomic_folder` that a kill cut short."""
    if _previous(folder).exists() and not folder.exists():
        _previous(folder).rename(folder)
    shutil.rmtree(_previous(folder), ignore_errors=True)


def remove_folders(folders: Iterable[Path]) -> None:
    """Each loses its name first, so that a kill cannot leave half of one to be read."""
    for folder in list(folders):
        hidden = folder.with_name(f".{folder.name.lstrip('.').partition('.')[0]}.{uuid.uuid4().hex}")
        shutil.rmtree(folder.rename(hidden), ignore_errors=True)
