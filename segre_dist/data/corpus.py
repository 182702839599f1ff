"""One split of the data, tokenised and memory-mapped."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from segre_dist.data.tokenizer import Text
from segre_dist.store.records import digest
from segre_dist.store.tables import TOKENS

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "where": pa.string(),
        "key": pa.int64(),
        "document": pa.string(),
        "summary": pa.string(),
        "others": pa.list_(pa.string()),
        "source": TOKENS,
        "source_lost": pa.int32(),
        "reference": TOKENS,
        "reference_lost": pa.int32(),
    }
)


class Corpus:
    def __init__(self, table: pa.Table, digest: str, text_digest: str, rows: NDArray[np.int64] | None = None) -> None:
        self._table, self.digest, self._text_digest = table, digest, text_digest
        self._rows = np.arange(table.num_rows) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def only(self, indices: NDArray[np.int64]) -> Self:
        digests = (digest(whole, indices.tolist()) for whole in (self.digest, self._text_digest))
        return type(self)(self._table, next(digests), next(digests), self._rows[indices])

    def identity(self, split: str) -> dict[str, str]:
        """For a stamp."""
        return {f"the {split} data's hash": self.digest, f"the {split} data's uncut text": self._text_digest}

    def id(self, index: int) -> str:
        return self._cell("id", index).as_py()

    def where(self, index: int) -> str:
        """Such as train.jsonl:12."""
        return self._cell("where", index).as_py()

    def document(self, index: int) -> str:
        return self._cell("document", index).as_py()

    def summary(self, index: int) -> str:
        return self._cell("summary", index).as_py()

    def summaries(self, index: int) -> list[str]:
        """All references. Training takes the first."""
        return [self.summary(index), *self._cell("others", index).as_py()]

    def source(self, index: int) -> Text:
        return self._text("source", index)

    def reference(self, index: int) -> Text:
        return self._text("reference", index)

    def keys(self) -> NDArray[np.int64]:
        """Each one's `document_key`."""
        return self._table["key"].to_numpy()[self._rows]

    def lengths(self, column: str) -> NDArray[np.int32]:
        """Token counts of every `source` or `reference`, without reading the tokens."""
        return pc.list_value_length(self._table[column]).to_numpy()[self._rows]

    def lost(self, column: str) -> NDArray[np.int32]:
        """How many more tokens each had before it was cut."""
        return self._table[f"{column}_lost"].to_numpy()[self._rows]

    def share_lost(self) -> float:
        """Of all the documents' tokens."""
        return float(self.lost("source").sum() / (self.lost("source").sum() + self.lengths("source").sum()))

    def _cell(self, column: str, index: int) -> pa.Scalar:
        return self._table[column][int(self._rows[index])]

    def _text(self, column: str, index: int) -> Text:
        lost = self._cell(f"{column}_lost", index).as_py()
        return Text(self._cell(column, index).values.to_numpy(), lost > 0, lost)
