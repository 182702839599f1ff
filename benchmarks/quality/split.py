"""Writes the experiment's three files from CNN/DailyMail: python -m benchmarks.quality.split FOLDER"""

import argparse
import json
from pathlib import Path

from segre_dist.config import Split
from segre_dist.readers.columns import Columns
from segre_dist.readers.jsonl import write_rows
from segre_dist.readers.sources import open_source
from segre_dist.store.atomic import atomic_file

IDS: dict[str, list[str]] = json.loads(Path(__file__).with_name("ids.json").read_text())
# bart-large-cnn was trained on the training split, so the articles to train on are from the validation split too.
_TAKEN_FROM: dict[str, Split] = {"train": "validation", "validation": "validation", "test": "test"}


def write_split(folder: Path, source: str) -> None:
    columns = Columns()
    for name, split in _TAKEN_FROM.items():
        rows = {row.id(): row for row in open_source(source, split, columns, "3.0.0").rows()}
        with atomic_file(folder / f"{name}.jsonl") as partial, partial.open("w") as stream:
            write_rows(
                stream,
                (
                    {"id": x, "document": columns.document(rows[x]), "summary": columns.summary(rows[x])}
                    for x in IDS[name]
                ),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--source", default="abisee/cnn_dailymail", help="the data set, or a folder of its splits")
    options = parser.parse_args()
    write_split(options.folder, options.source)
