"""Several systems on one test set, as the table of a paper."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np

from segre_dist.metrics import bootstrap
from segre_dist.metrics.bootstrap import Column
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.registry import MEASURES
from segre_dist.metrics.scores import Columns, score
from segre_dist.metrics.settings import Settings
from segre_dist.report.tables import Cell, Number, Table

Seeds = Sequence[Sequence[Prediction]]  # of one system: for each seed, the same documents in the same order


class Comparison(NamedTuple):
    table: Table
    parts: list[Table]  # the same, narrow enough for a terminal
    signatures: list[str]


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false finding among them stays below the level."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()


def compare(
    systems: Mapping[str, Seeds], baseline: str, metrics: Collection[str], settings: Settings, seed: int
) -> Comparison:
    """The tests are over documents, each with its scores pooled over a system's seeds."""
    everyone = [_final(one) for seeds in systems.values() for own in seeds for one in own]
    scores, count = score(everyone, metrics, settings), len(systems[baseline][0])
    starts = iter(range(0, len(everyone), count))
    by_seed = {name: [_part(scores.final, next(starts), count) for _ in seeds] for name, seeds in systems.items()}
    others, header = [name for name in systems if name != baseline], ["system", "seeds", "revisions"]
    rows: dict[str, list[Cell]] = {name: [name, len(seeds), _revisions(seeds)] for name, seeds in systems.items()}
    parts = [Table("", "", [*header], [[*row] for row in rows.values()])]
    for key in scores.final:
        measure, columns = MEASURES[key], {name: [one[key] for one in own] for name, own in by_seed.items()}
        cells: dict[str, list[Cell]] = {name: [x] for name, x in _numbers(columns, key).items()}
        labels = [measure.label]
        if measure.better and others:
            found = bootstrap.differences({x: (_pooled(columns[x]), _pooled(columns[baseline])) for x in others}, seed)
            labels += [f"{measure.label} difference", f"{measure.label} p"]
            cells[baseline] += [None, None]
            for (name, one), p in zip(found.items(), holm([one.p for one in found.values()]), strict=True):
                cells[name] += [Number(*one[:3], measure.digits), Number(p, digits=3)]
        header += labels
        rows = {name: row + cells[name] for name, row in rows.items()}
        parts.append(Table("", "", ["system", *labels], [[name, *cells[name]] for name in rows]))
    caption = (
        f"Scores on {count:,} documents, with the standard deviation over seeds and the best in bold. Differences from "
        f"{baseline} have paired 95% intervals, and p is Holm-corrected over each measure's comparisons."
    )
    table = Table("comparison", caption, header, list(rows.values()))
    return Comparison(table, parts, [*scores.signatures.values(), bootstrap.signature(seed)])


def _final(one: Prediction) -> Prediction:
    choices = dict(zip(one.versions, one.choices, strict=False)).get(one.text)
    return replace(one, versions=[one.text], choices=[choices] if choices else ())


def _part(columns: Columns, start: int, count: int) -> Columns:
    return {key: replace(x, statistics=x.statistics[start : start + count]) for key, x in columns.items()}


def _pooled(columns: Sequence[Column]) -> Column:
    return replace(columns[0], statistics=np.mean([one.statistics for one in columns], axis=0))


def _revisions(seeds: Seeds) -> int | None:
    """The most that any document had."""
    return max((len(one.versions) - 1 for own in seeds for one in own if one.versions), default=None)


def _numbers(columns: Mapping[str, Sequence[Column]], key: str) -> dict[str, Number]:
    values, (_, digits, better) = {name: [one.value for one in own] for name, own in columns.items()}, MEASURES[key]
    ranked = {name: round(better * fmean(own), digits) for name, own in values.items()}
    return {
        name: Number(
            fmean(own),
            digits=digits,
            deviation=stdev(own) if len(own) > 1 else None,
            is_best=bool(better) and ranked[name] == max(ranked.values()),
        )
        for name, own in values.items()
    }
