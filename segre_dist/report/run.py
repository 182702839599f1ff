"""The report of one run, from the files in its folder. It loads no model unless a metric needs one."""

__lazy_modules__ = ["segre_dist.model.folder"]

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from segre_dist.config import RougeConfig
from segre_dist.data.overlap import overlap_warnings
from segre_dist.errors import UserError
from segre_dist.metrics import bootstrap
from segre_dist.metrics.output import provenance
from segre_dist.metrics.predictions import read_predictions
from segre_dist.metrics.registry import needed_fields
from segre_dist.metrics.scores import Scores, score
from segre_dist.metrics.settings import Settings
from segre_dist.model.folder import ModelFolder
from segre_dist.readers.jsonl import read_rows
from segre_dist.readers.row import Row
from segre_dist.report.analysis import calibration_section, ngram_section, score_section
from segre_dist.report.cases import case_section, sample_section
from segre_dist.report.curves import read_log, training_section
from segre_dist.report.page import Section, write_page
from segre_dist.report.tables import Table
from segre_dist.store.run_folder import RunFolder, flattened, saved_settings
from segre_dist.store.stamp import UNKNOWN


def write_run_report(
    path: Path, metrics: Collection[str] = (), scores: Scores | None = None, overlap: Mapping[str, int] | None = None
) -> Path:
    """Writes the page and its files, and returns the page's path. A run passes on the `scores` that it has just made.

    `metrics` can add what is slow: bertscore, bartscore, and ece on every document.
    """
    folder = RunFolder(path)
    if not any(file.is_file() for file in (folder.predictions, folder.metrics, folder.mle.metrics)):
        raise UserError(
            f"{path} has nothing to report yet: it holds neither {folder.predictions.name} nor {folder.metrics.name}."
        )
    training = [
        training_section(title, name, read_log(stage.metrics), stage.selection.read().get("step"))
        for title, name, stage in [("MLE stage", "mle", folder.mle), ("Training", "training", folder)]
        if stage.metrics.is_file()
    ]
    stored, outcome = folder.scores.read(), folder.training.read()
    warnings = overlap_warnings({**outcome.get("overlap", {}), **stored.get("overlap", {}), **(overlap or {})})
    recipe = saved_settings(folder.config)
    # Decoding may have changed since validation chose the model.
    facts = {
        "recipe": recipe,
        "validation": {
            key: x
            for key, x in outcome.get("validation_stamp", {}).items()
            if key.startswith("decode.") and x != UNKNOWN
        },
    }
    is_stale = bool(stored) and _is_of_another_model(folder, stored)
    if folder.predictions.is_file() and not is_stale:
        scores = scores or score_predictions(folder.predictions, metrics, rouge_of(folder))
        estimates = scores.estimates()
        sections = [
            score_section(scores, estimates),
            *training,
            calibration_section(scores.predictions, folder.vocabulary(), whole="ece" in metrics),
            ngram_section(scores, estimates),
            case_section(scores),
        ]
        if folder.has_own_predictions():
            facts = {"test": {**stored["stamp"], "packages": stored["packages"]}, **facts}
        elif recipe:
            warnings.append(
                f"{folder.predictions.name} is not what this run wrote, so the test scores are not the run's."
            )
        facts = {"scoring": {**scores.signatures, "interval": bootstrap.signature(0), **provenance(scores)}, **facts}
    else:
        why = (
            "The stored test scores are of an earlier model, and are left out."
            if is_stale
            else "This run has decoded no test set."
        )
        missing = Section("Test scores", [f"{why} segre run decodes it if data.test is set."])
        samples = (folder.selection.read().get("validation") or {}).get("samples", [])
        sections = [missing, *training, sample_section(samples)]
    rows = [(key, str(value)) for key, value in flattened(facts) if value is not None]
    settings = Section(
        "Settings", [Table("settings", "What made these numbers", ["setting", "value"], rows)] if rows else []
    )
    return write_page(
        folder, f"Run {path.resolve().name}", [Section("Warnings", warnings), *sections, settings], scores
    )


def _is_of_another_model(folder: RunFolder, scores: Mapping[str, Any]) -> bool:
    if "step" in scores:
        return scores["step"] != folder.selection.read().get("step", scores["step"])
    return (
        bool(folder.vocabulary())
        and ModelFolder.open(folder.model).digest() != scores["stamp"]["the trained model's hash"]
    )


def rouge_of(folder: RunFolder) -> RougeConfig:
    """As the run's test set was scored."""
    stamp = folder.scores.read().get("stamp", {})
    return RougeConfig(**{name: stamp[key] for name in RougeConfig.model_fields if (key := f"rouge.{name}") in stamp})


def score_predictions(path: Path, extra: Collection[str] = (), rouge: RougeConfig | None = None) -> Scores:
    """With every quick metric that the rows have the fields for. Tokens are read for the calibration section."""
    first = next(read_predictions(path))
    row = next(read_rows(path))
    metrics = {"rouge", "levenshtein", "repetition", *extra} | ({"novelty"} if row.find(("document",)) else set())
    fields = needed_fields(metrics)
    if first.versions and Row(row.get(("versions",))[0], row.where).find(("tokens",)):
        fields.add("tokens")
    settings = Settings(tokenizer=rouge.tokenizer, combine=rouge.references) if rouge else Settings()
    return score(read_predictions(path, fields), metrics - {"ece"}, settings)
