"""Single documents, with what each revision changed (the paper's Table 3)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from segre_dist.metrics.rouge import Rouge, mean_rouge
from segre_dist.metrics.scores import FINAL, Scores, version_name
from segre_dist.report.diff import Diff
from segre_dist.report.page import Section
from segre_dist.report.tables import Cell, Number, Table

_EACH = 3  # cases of one kind
_DOUBTED = 50
_KEY = "A revision is marked against the draft: removed words are struck out, and added ones are underlined."


def case_section(scores: Scores) -> Section:
    """The best, the worst and random documents. None stands twice."""
    quality = {
        label: mean_rouge({key: row[key].by_document for key in Rouge._fields}) for label, row in scores.rows.items()
    }
    ranked = np.argsort(-quality[scores.final_label], kind="stable").tolist()
    count = min(_EACH, -(-len(ranked) // 3))
    best, rest = ranked[:count], ranked[count:]
    worst, rest = rest[: -count - 1 : -1], rest[:-count]
    drawn = np.random.default_rng(0).permutation(sorted(rest))[:count].tolist()

    def rows(index: int) -> list[list[Cell]]:
        one = scores.predictions[index]
        texts = _texts(one.references, one.versions if scores.depth else [])
        texts += [(FINAL, one.text)] if FINAL in scores.rows else []
        return [
            [_id(one.id or index, line), label, text, Number(quality[label][index]) if label in quality else None]
            for line, (label, text) in enumerate(texts)
        ]

    tables = [
        Table(
            f"cases_{name}", caption, ["id", "version", "text", "mean ROUGE"], [row for i in chosen for row in rows(i)]
        )
        for name, caption, chosen in [
            ("best", "The best documents by the final text's mean ROUGE", best),
            ("worst", "The worst", worst),
            ("random", "A random draw from the rest", drawn),
        ]
        if chosen
    ]
    return Section("Cases", [*([_KEY] if scores.depth > 1 else []), *tables, *_doubted(scores)])


def _doubted(scores: Scores) -> list[Table]:
    found = sorted((p, index, sentence) for index, own in enumerate(scores.doubted) for sentence, p in own)
    rows: list[list[Cell]] = [
        [str(scores.predictions[index].id or index), sentence, Number(100 * p)]
        for p, index, sentence in found[:_DOUBTED]
    ]
    caption = f"The {len(rows)} least supported of the {len(found):,} sentences that the entailment model doubts"
    return [Table("cases_doubted", caption, ["id", "sentence", "faithfulness"], rows)] if rows else []


def sample_section(samples: Sequence[Mapping[str, Any]]) -> Section:
    """From the samples that validation stores, for a run without a test set."""
    rows: list[list[Cell]] = [
        [_id(sample["id"], line), label, text]
        for sample in samples
        for line, (label, text) in enumerate(_texts([sample["reference"]], sample["versions"]))
    ]
    table = Table("cases_validation", "Validation documents, by the kept model", ["id", "version", "text"], rows)
    return Section("Cases", [*([_KEY] if len(samples[0]["versions"]) > 1 else []), table] if samples else [])


def _id(id: str | int, line: int) -> str:
    return "" if line else str(id)


def _texts(references: Sequence[str], versions: Sequence[str]) -> list[tuple[str, str]]:
    marked = [Diff.of(versions[0], text) if index else text for index, text in enumerate(versions)]
    return [*(("reference", text) for text in references), *((version_name(i), text) for i, text in enumerate(marked))]
