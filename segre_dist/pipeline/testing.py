"""Decodes and scores the test set with the kept model."""

from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from segre_dist import __version__, console
from segre_dist.data.corpus import Corpus
from segre_dist.data.jsonl import write_rows
from segre_dist.files import atomic_file, read_record, write_record
from segre_dist.metrics.evaluation import evaluate, read_predictions
from segre_dist.model.pretrained import Pretrained
from segre_dist.parallel.world import World
from segre_dist.summarizer import Summarizer
from segre_dist.train.stage import Stage
from segre_dist.train.validation import summarize_corpus

VERSION = 1  # of scores.json


def score_test_set(stage: Stage, corpus: Corpus, world: World) -> dict[str, Any]:
    """Writes predictions.jsonl and scores.json, unless they are there for this model, data and settings."""
    predictions, scores = stage.folder / "predictions.jsonl", stage.folder / "scores.json"
    model = Pretrained.open(stage.model_folder)
    search, revisions = stage.search, stage.pretrained.extras.revisions
    stamp = {"model": model.fingerprint, "data": corpus.digest, "decode": {**asdict(search), "revisions": revisions}}
    current = predictions.exists() and scores.exists() and read_record(scores, VERSION)["stamp"] == stamp
    if world.gather(current)[0]:
        console.say(f"test: complete in {predictions}")
        return read_record(scores, VERSION)

    summarizer = Summarizer.load(model, stage.config.train.precision, world.device)
    summaries = summarize_corpus(summarizer, corpus, range(len(corpus)), search, revisions, world, "test")
    if world.is_main:
        scores.unlink(missing_ok=True)  # so that old scores never stand beside new predictions
        with atomic_file(predictions) as partial, partial.open("w") as stream:
            write_rows(
                stream,
                (one.row(corpus.id(i), corpus.document(i), corpus.summary(i)) for i, one in enumerate(summaries)),
            )
        packages = {name: version(name) for name in ("torch", "transformers")} | {"segre-dist": __version__}
        write_record(scores, VERSION, {**evaluate(read_predictions(predictions)), "stamp": stamp, "packages": packages})
    world.barrier()
    return read_record(scores, VERSION)
