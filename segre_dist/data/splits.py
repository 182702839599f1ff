"""The rows of one split of a run's data, which may be a seeded share of the training file."""

from collections.abc import Iterator
from dataclasses import replace

from segre_dist.config import DataConfig, Split
from segre_dist.errors import UserError
from segre_dist.readers.columns import Columns, document_key
from segre_dist.readers.row import Row
from segre_dist.readers.sources import Source, open_source
from segre_dist.store.records import digest


def columns_of(data: DataConfig, split: Split = "train") -> Columns:
    names = data.columns.model_dump()
    if split != "train":
        names |= getattr(data, f"{split}_columns").model_dump(exclude_none=True)
    return Columns(names["document"], names["summary"], chosen_id=names["id"], lists=names["lists"])


def open_split(data: DataConfig, split: Split) -> Source:
    own = split if getattr(data, split) else "train"
    try:
        source = open_source(getattr(data, own), own, columns_of(data, split), data.config)
    except UserError as error:
        raise type(error)(f"data.{own}: {error}") from None
    holdout = data.holdout
    if own != "train" or not (holdout.validation or holdout.test):
        return source
    return replace(
        source,
        name=f"{source.name} (its {split} share)",
        fingerprint=lambda: digest(source.fingerprint(), holdout.model_dump()),
        rows=lambda: _share(source, data, split),
    )


def _share(source: Source, data: DataConfig, split: Split) -> Iterator[Row]:
    """Documents are dealt out in the order of their seeded hashes, so all copies of one land in the same split."""
    columns, holdout = columns_of(data), data.holdout
    keys = [document_key(columns.document(row), holdout.seed) for row in source.rows()]
    order = sorted(set(keys))
    test, validation = (max(round(share * len(order)), share > 0) for share in (holdout.test, holdout.validation))
    shares = {"test": order[:test], "validation": order[test : test + validation], "train": order[test + validation :]}
    own = set(shares[split])
    for position, (row, key) in enumerate(zip(source.rows(), keys, strict=True)):
        if key in own:
            yield (
                row
                if columns.id(row) is not None
                else replace(row, fields={**row.fields, columns.ids[0]: str(position)})
            )
