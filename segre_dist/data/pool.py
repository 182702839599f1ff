"""Candidate summaries on disk: a manifest that says how they were made, and shards of consecutive documents."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from segre_dist.data.tokenizer import Text, Tokens
from segre_dist.errors import UserError
from segre_dist.store.run_folder import RunFolder
from segre_dist.store.stamp import Stamp
from segre_dist.store.tables import TOKENS, is_whole, open_table, write_table

_MIN_SHARD_SIZE = 16
_MAX_SHARDS = 1024
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "text": pa.list_(pa.string()),
        "tokens": pa.list_(TOKENS),
        "cut": pa.list_(pa.bool_()),
        "logprob": pa.list_(pa.float32()),
        "score": pa.list_(pa.float32()),
    }
)
_NOTE_SCHEMA = pa.schema({"values": pa.list_(pa.float32())})


@dataclass(frozen=True)
class Candidate:
    text: str
    tokens: Tokens
    cut: bool
    logprob: float  # the model's own, summed over all tokens
    score: float  # what search ranked it by, with its length and diversity penalties


class Pool:
    def __init__(self, run: RunFolder, documents: int, stamp: Stamp, **facts: str) -> None:
        """Opens the run's pool, or starts one. Candidates made under another `stamp` are refused."""
        self.folder, self._manifest, self._documents, self._stamp = run.candidates, run.manifest, documents, stamp
        self._tables: dict[Path, pa.Table] = {}
        self._shard_size = max(_MIN_SHARD_SIZE, math.ceil(documents / _MAX_SHARDS))
        if not any(self.folder.glob("shard-*.arrow")):
            run.manifest.write({**facts, "documents": documents, "shard_size": self._shard_size, "stamp": stamp.values})
        self._shard_size = self._checked_manifest()["shard_size"]

    def _checked_manifest(self) -> dict[str, Any]:
        stored = self._manifest.read()
        if stale := self._stamp.differences(stored["stamp"]) if stored else [f"{self._manifest.path.name} is missing"]:
            raise UserError(
                f"The candidates in {self.folder} are stale: {'; '.join(stale)}. Delete that folder, or choose "
                "another output_dir."
            )
        return stored

    @property
    def shards(self) -> range:
        return range(math.ceil(self._documents / self._shard_size))

    def missing(self, shards: Sequence[int], note: str | None = None) -> list[int]:
        """Those that are absent or damaged. A note has numbers about each document, such as its candidates' ROUGE."""
        return [shard for shard in shards if not is_whole(self._path(shard, note))]

    def documents_of(self, shard: int) -> range:
        return range(self._documents)[shard * self._shard_size : (shard + 1) * self._shard_size]

    def write_shard(self, shard: int, ids: Sequence[str], candidates: Sequence[Sequence[Candidate]]) -> None:
        self._checked_manifest()  # which a job with other settings may have replaced while the pool was empty
        for note in self.folder.glob(f"notes/*/{self._path(shard).name}"):  # on a shard that was lost
            note.unlink(missing_ok=True)
        columns = {name: [[getattr(one, name) for one in row] for row in candidates] for name in _SCHEMA.names[1:]}
        write_table(self._path(shard), _SCHEMA, [{"id": ids, **columns}])

    def candidates(self, document: int) -> list[Text]:
        shard, row = divmod(document, self._shard_size)
        table = self._table(self._path(shard))
        pairs = zip(table["tokens"][row].values, table["cut"][row].as_py(), strict=True)
        return [Text(tokens.values.to_numpy(), cut) for tokens, cut in pairs]

    def write_note(self, key: str, shard: int, values: Sequence[NDArray[np.float32]]) -> None:
        write_table(self._path(shard, key), _NOTE_SCHEMA, [{"values": values}])

    def note(self, key: str, document: int) -> NDArray[np.float32]:
        shard, row = divmod(document, self._shard_size)
        return self._table(self._path(shard, key))["values"][row].values.to_numpy()

    def _table(self, path: Path) -> pa.Table:
        if path not in self._tables:
            self._tables[path] = open_table(path)
        return self._tables[path]

    def _path(self, shard: int, note: str | None = None) -> Path:
        return (self.folder / "notes" / note if note else self.folder) / f"shard-{shard:05d}.arrow"


def pool_bytes(candidates: int, max_length: int) -> int:
    """If all are of the greatest length. A token takes four bytes as an id, and about five as text."""
    return candidates * max_length * 9


def is_complete(run: RunFolder) -> bool:
    stored = run.manifest.read()
    return (
        bool(stored) and len(list(run.candidates.glob("shard-*.arrow"))) * stored["shard_size"] >= stored["documents"]
    )
