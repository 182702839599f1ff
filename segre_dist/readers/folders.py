"""Which files of a folder hold a split."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path

from segre_dist import console
from segre_dist.config import Split
from segre_dist.errors import UserError
from segre_dist.readers.arrow import SPLIT_NAMES, is_saved_dataset
from segre_dist.readers.lines import File
from segre_dist.readers.plain import TARGETS

DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".parquet", ".story", ".txt", *TARGETS)

_NOT_DATA = (".", "dataset_dict.json", "dataset_infos.json")
_ABOUT = re.compile(r"(readme|licen[cs]e|citation|changelog)\b", re.IGNORECASE)
_warn_once = cache(console.warn)


def _in_order(path: Path) -> list[str | int]:
    """2.json stands before 10.json."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]


def _is_named(path: Path, split: Split) -> bool:
    return not set(SPLIT_NAMES[split]).isdisjoint(re.split(r"[^a-z0-9]+", path.name.lower()))


def _shards(files: list[Path], folder: Path) -> list[Path]:
    """Several files are one split if only their numbers differ, or if each is one document."""
    suffixes = {File.at(path).suffix for path in files}
    kinds = {re.sub(r"[0-9]+", "", path.name): path.name for path in files}
    if len(kinds) > 1 and suffixes not in ({".story"}, {".txt"}):
        raise UserError(f"{folder} holds {', '.join(list(kinds.values())[:4])}. Name the file that you mean.")
    return files


def find_split(folder: Path, split: Split | None, config: str | None = None) -> list[Path] | Path:
    """The files, or else the folder of a data set for `datasets` to open. With no `split`, all files are taken."""
    card = folder / "README.md"
    has_card = card.is_file() and re.match(rb"(\xef\xbb\xbf)?---.*\nconfigs:", card.read_bytes(), re.DOTALL)
    if config and not has_card and (folder / config).is_dir():
        return find_split(folder / config, split)
    if split and not (config and has_card) and (folder / f"{split}.jsonl").is_file():
        return [folder / f"{split}.jsonl"]
    if has_card or is_saved_dataset(folder):
        return folder
    entries = sorted((path for path in folder.iterdir() if not path.name.startswith(_NOT_DATA)), key=_in_order)
    files = [path for path in entries if File.at(path).suffix in DATA_SUFFIXES and path.is_file()]
    files = [path for path in files if not _ABOUT.match(path.name) or File.at(path).suffix != ".txt"] or files
    if split:  # for which plain text has no summaries
        files = [path for path in files if File.at(path).suffix != ".txt"] or files
    named = [path for path in entries if any(_is_named(path, one) for one in SPLIT_NAMES) and path.suffix != ".story"]
    if split is None and (files or not named):
        return _shards(files, folder) or folder
    if own := [path for path in files if split and path in named and _is_named(path, split)]:
        return _shards(own, folder)
    if inner := [path for path in named if split and path.name.lower() in SPLIT_NAMES[split] and path.is_dir()]:
        return find_split(inner[0], None)
    if named:
        problem = f"has no {split} split that can be read" if split else "has several splits, so name one"
        raise UserError(f"{folder} {problem}. It holds {', '.join(path.name for path in named[:6])}.")
    return find_split(folder, None)


def tell_passed_over(folder: Path, read: Collection[Path]) -> None:
    """All but what belongs to another split, and a README or the like."""
    read, others = set(read), [one for one in SPLIT_NAMES if not _is_named(min(read), one)]
    passed = [
        path.name
        for path in sorted(folder.iterdir())
        if not (path in read or path.name.startswith(_NOT_DATA) or _ABOUT.match(path.name))
        and not (len(others) < len(SPLIT_NAMES) and any(_is_named(path, one) for one in others))
    ]
    if passed:
        _warn_once(f"Of {folder}, {len(passed):,} files or folders are not read: {', '.join(passed[:4])}.")
