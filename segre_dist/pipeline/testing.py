"""Decodes and scores the test set with the kept model."""

from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from segre_dist import __version__, console
from segre_dist.data.corpus import Corpus
from segre_dist.metrics.predictions import read_predictions
from segre_dist.metrics.scores import evaluate
from segre_dist.model.folder import ModelFolder
from segre_dist.parallel.world import StoppedTogether, World
from segre_dist.readers.jsonl import write_rows
from segre_dist.store.atomic import atomic_file
from segre_dist.store.records import read_record, write_record
from segre_dist.summarizer import Summarizer, Summary, Version
from segre_dist.train.stage import Stage
from segre_dist.train.validation import summarize_corpus

VERSION = 1  # of scores.json and predictions.unfinished.json


def score_test_set(stage: Stage, corpus: Corpus, world: World) -> dict[str, Any]:
    """Writes predictions.jsonl and scores.json, unless they are there for this model, data and settings."""
    predictions, scores = stage.folder / "predictions.jsonl", stage.folder / "scores.json"
    model = ModelFolder.open(stage.model_folder)
    search, revisions = stage.search, (model if stage.chooses_revisions else stage.pretrained).extras.revisions
    stamp = {"model": model.fingerprint, "data": corpus.digest, "decode": {**search.stamp(), "revisions": revisions}}
    current = predictions.exists() and scores.exists() and read_record(scores, VERSION)["stamp"] == stamp
    if world.agreed(current):
        console.say(f"test: complete in {predictions}")
        return world.agreed(read_record(scores, VERSION) if world.is_main else {})

    unfinished = stage.folder / "predictions.unfinished.json"
    found = world.agreed(_read_unfinished(unfinished, stamp) if world.is_main else {})
    summarizer = Summarizer.load(model, stage.config.train.precision, world.device)
    missing = [index for index in range(len(corpus)) if index not in found]
    found |= summarize_corpus(summarizer, corpus, missing, search, revisions, world, "test")
    if len(found) < len(corpus):
        if world.is_main:
            write_record(unfinished, VERSION, {"stamp": stamp, "summaries": {i: asdict(x) for i, x in found.items()}})
        console.say(f"test: stopped after {len(found):,} of {len(corpus):,} documents")
        raise StoppedTogether
    if world.is_main:
        summaries = (found[index] for index in range(len(corpus)))
        scores.unlink(missing_ok=True)  # so that old scores never stand beside new predictions
        with atomic_file(predictions) as partial, partial.open("w") as stream:
            write_rows(
                stream,
                (one.row(corpus.id(i), corpus.document(i), corpus.summary(i)) for i, one in enumerate(summaries)),
            )
        packages = {name: version(name) for name in ("torch", "transformers")} | {"segre-dist": __version__}
        write_record(scores, VERSION, {**evaluate(read_predictions(predictions)), "stamp": stamp, "packages": packages})
        unfinished.unlink(missing_ok=True)
    return world.agreed(read_record(scores, VERSION) if world.is_main else {})


def _read_unfinished(path: Path, stamp: dict[str, Any]) -> dict[int, Summary]:
    if not path.exists() or (stored := read_record(path, VERSION))["stamp"] != stamp:
        return {}
    return {
        int(index): Summary([Version(**version) for version in one["versions"]], one["truncated"], one["chosen"])
        for index, one in stored["summaries"].items()
    }
