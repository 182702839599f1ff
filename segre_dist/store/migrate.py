"""Reads the records of releases 0.1.0 to 0.3.0 as today's. Nothing on disk is rewritten for that."""

import re
from collections.abc import Mapping
from typing import Any

from segre_dist.config.objectives import objective_config
from segre_dist.store.stamp import CONSENTS, UNKNOWN

Fields = dict[str, Any]

LATER_SECTIONS = {"rouge"}  # which the saved settings of earlier releases lack
EARLIER_DEFAULTS = {"decode.reviser": "generate"}  # what they did where they had no setting, and today's differs

# What their reports wrote beside the page, without keeping a list.
REPORT_FILE = re.compile(
    r"(scores|gains|calibration|reliability|novelty|repetition|settings|sweep|documents|cases_(best|worst|random|validation)"
    r"|(mle|training)_(loss|reward|validation))\.(csv|md|tex|svg|jsonl)"
)

_RENAMED = {
    "the first model's hash": "the starting model's hash",
    "the model's hash": "the starting model's hash",
    "the data's hash": "the training data's hash",
    "lowercase": "data.lowercase",
    "beams": "candidates.count",
    "count": "candidates.count",
    **{key: f"candidates.{key}" for key in ("groups", "diversity_penalty")},
    **{
        key: f"decode.{key}"
        for key in ("min_length", "max_length", "length_penalty", "no_repeat_ngram", "early_stopping")
    },
}
# Their stamps lacked these settings, so they come from the run's config.yaml.
_READING = ("data.lowercase", "data.max_source_length", "data.max_summary_length", "data.truncation")
_VALIDATING = ("validation.every", "validation.patience", "validation.revisions", "decode.revisions")


def _stamp(old: Fields, recipe: Mapping[str, Any], *lacking: str) -> Fields:
    known = {key: CONSENTS.get((key, recipe[key]), recipe[key]) for key in lacking if key in recipe}
    stamp = (known if recipe else dict.fromkeys(lacking, UNKNOWN)) | {
        _RENAMED.get(key, key): x for key, x in old.items()
    }
    if "candidates.groups" in stamp:
        stamp["candidates.groups"] = stamp["candidates.groups"] or stamp["candidates.count"]
    return stamp


def state(fields: Fields, recipe: Mapping[str, Any]) -> Fields:
    meaning, conditions = fields.pop("meaning"), {"the validation data's hash": None} | fields.pop("conditions")
    conditions.pop("decode.revisions", None)  # which was the most that validation tried
    if len(conditions) == 1:  # a stored pool's own stamp guarded these
        conditions |= {key: UNKNOWN for key in _RENAMED.values() if key.startswith("decode.")}
    return fields | {
        "defaults": EARLIER_DEFAULTS,
        "weights_stamp": _stamp(meaning, recipe, *_READING, "validation.revisions"),
        "validation_stamp": _stamp(conditions, recipe, *_READING, *_VALIDATING),
    }


def manifest(fields: Fields, recipe: Mapping[str, Any]) -> Fields:
    return fields | {"stamp": _stamp({"the imported files' hash": None} | fields["stamp"], recipe, *_READING)}


def scores(fields: Fields, recipe: Mapping[str, Any]) -> Fields:
    old = fields["stamp"]
    stamp = {"the trained model's hash": old["model"], "the test data's hash": old["data"]}
    stamp |= {f"decode.{key}": value for key, value in old["decode"].items()}
    return fields | {"stamp": _stamp(stamp, recipe, *_READING, "train.precision")}


def is_implied_smoothing(objective: str, smoothing: float) -> bool:
    """Their saved settings spell out a baseline's default, which did not reach the MLE stage as a chosen value does."""
    return smoothing == objective_config(name=objective).label_smoothing != 0
