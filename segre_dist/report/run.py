"""The report of one run, from the files in its folder. It loads no model unless a metric needs one."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from segre_dist.errors import UserError
from segre_dist.metrics import bootstrap
from segre_dist.metrics.output import provenance, write_documents
from segre_dist.metrics.predictions import read_predictions
from segre_dist.metrics.registry import needed_fields
from segre_dist.metrics.scores import Scores, score
from segre_dist.metrics.settings import Settings, run_model
from segre_dist.readers.jsonl import read_rows
from segre_dist.readers.row import Row
from segre_dist.report.analysis import calibration_section, ngram_section, score_section
from segre_dist.report.cases import case_section, sample_section
from segre_dist.report.curves import read_log, training_section
from segre_dist.report.page import FILES_FOLDER, Section, write_page
from segre_dist.report.tables import Table
from segre_dist.store.records import read_record

# The modules that write these files load torch, so the names and the version that this reads stand here too.
_PREDICTIONS, _LOG, _SELECTION, _SCORES = "predictions.jsonl", "metrics.jsonl", "model/selection.json", "scores.json"
_RECORD_VERSION = 1


def write_run_report(folder: Path, metrics: Collection[str] = ()) -> Path:
    """Writes report.html and report/, and returns the page's path.

    `metrics` can add what is slow: bertscore, bartscore, and ece on every document.
    """
    if not any((folder / name).is_file() for name in (_PREDICTIONS, _LOG, f"mle/{_LOG}")):
        raise UserError(f"{folder} has nothing to report yet: it holds neither {_PREDICTIONS} nor {_LOG}.")
    training = [
        training_section(title, name, read_log(stage / _LOG), _record(stage / _SELECTION).get("step"))
        for title, name, stage in [("MLE stage", "mle", folder / "mle"), ("Training", "training", folder)]
        if (stage / _LOG).is_file()
    ]
    facts = _stored_facts(folder)
    if (folder / _PREDICTIONS).is_file():
        scores = _test_scores(folder / _PREDICTIONS, metrics)
        estimates = scores.estimates()
        sections = [
            score_section(scores, estimates),
            *training,
            calibration_section(scores.predictions, run_model(folder), whole="ece" in metrics),
            ngram_section(scores, estimates),
            case_section(scores),
        ]
        signatures = {**scores.signatures, "interval": bootstrap.signature(0)}
        facts = {"scoring": signatures | provenance(scores), **facts}
        write_documents(scores, folder / FILES_FOLDER / "documents.jsonl")
    else:
        validation = _record(folder / _SELECTION).get("validation") or {}
        missing = Section("Test scores", ["This run has decoded no test set. segre run does that if data.test is set."])
        sections = [missing, *training, sample_section(validation.get("samples", []))]
    settings = Table("settings", "What made these numbers", ["setting", "value"], list(_flat(facts)))
    return write_page(
        folder, f"Run {folder.resolve().name}", [*sections, Section("Settings", [settings] if facts else [])]
    )


def _test_scores(path: Path, extra: Collection[str]) -> Scores:
    """With every quick metric that the rows have the fields for. Tokens are read for the calibration section."""
    first = next(read_predictions(path))
    row = next(read_rows(path))
    metrics = {"rouge", "levenshtein", "repetition", *extra} | ({"novelty"} if row.find(("document",)) else set())
    fields = needed_fields(metrics)
    if first.versions and Row(row.get(("versions",))[0], row.where).find(("tokens",)):
        fields.add("tokens")
    return score(read_predictions(path, fields), metrics - {"ece"}, Settings())


def _record(path: Path) -> dict[str, Any]:
    return read_record(path, _RECORD_VERSION) if path.is_file() else {}


def _stored_facts(folder: Path) -> dict[str, Any]:
    """The recipe is shown as it is stored, since another release may have written it."""
    stored, path = _record(folder / _SCORES), folder / "config.yaml"
    facts = {"test": {**stored["stamp"], "packages": stored["packages"]}} if stored else {}
    try:
        return facts | ({"recipe": yaml.safe_load(path.read_bytes())} if path.is_file() else {})
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None


def _flat(facts: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", str(value)
