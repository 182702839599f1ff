"""Decodes and scores the test set with the kept model."""

from dataclasses import asdict, replace
from importlib.metadata import version
from typing import cast

from segre_dist import __version__, console
from segre_dist.data.corpus import Corpus
from segre_dist.decode.search import Search
from segre_dist.metrics.scores import Scores, means
from segre_dist.model.folder import ModelFolder
from segre_dist.parallel.world import StoppedTogether, World
from segre_dist.readers.jsonl import write_rows
from segre_dist.report.run import score_predictions
from segre_dist.store.atomic import atomic_file
from segre_dist.store.records import digest_of_files
from segre_dist.store.run_folder import RunFolder, set_aside
from segre_dist.store.stamp import Stamp
from segre_dist.summarizer import Summarizer, Summary
from segre_dist.train.stage import Stage
from segre_dist.train.stamps import predictions_stamp
from segre_dist.train.validation import chooses_revisions, summarize_corpus


def _test(stage: Stage) -> tuple[ModelFolder, Corpus, Search]:
    model, search = ModelFolder.open(stage.folder.model), stage.search
    if chooses_revisions(stage):
        search = replace(search, revisions=model.generation["revisions"])
    if len(stage.searches) > 1:  # then validation has chosen, and the model remembers
        kept = Search.of(model, stage.config.decode)
        search = replace(search, reviser=kept.reviser, judge=kept.judge)
    return model, cast(Corpus, stage.data.test), search


def _stamp(stage: Stage) -> Stamp:
    return predictions_stamp(stage, *_test(stage))


def is_scored(stage: Stage) -> bool:
    """Whether the predictions and their scores are there, whole, and of this model, data and settings."""
    return stage.folder.has_own_predictions() and not _stamp(stage).differences(stage.folder.scores.read()["stamp"])


def set_stale_scores_aside(stage: Stage) -> None:
    folder, scores = stage.folder, stage.folder.scores.read()
    if scores and scores["stamp"]["the trained model's hash"] != ModelFolder.open(folder.model).digest():
        moved = [set_aside(path) for path in (folder.scores.path, folder.predictions) if path.exists()]
        console.say(f"The test results are of an earlier model, and are now in {' and '.join(map(str, moved))}.")


def score_test_set(stage: Stage, world: World) -> Scores | None:
    """Writes the predictions and their scores. Rank 0 gets those of each document."""
    folder, (model, corpus, search), stamp = stage.folder, _test(stage), world.on_main(_stamp, stage)
    found = world.on_main(_read_unfinished, folder, stamp)
    summarizer = Summarizer.load(model, stage.config.train.precision, world.device)
    missing = [index for index in range(len(corpus)) if index not in found]
    found |= summarize_corpus(summarizer, corpus, missing, search, world, "test")
    if len(found) < len(corpus):
        world.on_main(
            folder.unfinished.write, {"stamp": stamp.values, "summaries": {i: asdict(x) for i, x in found.items()}}
        )
        console.say(f"test: stopped after {len(found):,} of {len(corpus):,} documents")
        raise StoppedTogether
    if not world.is_main:
        return None
    if folder.predictions.exists() and not folder.has_own_predictions():
        console.warn(f"{folder.predictions} is not what this run wrote, and is now {set_aside(folder.predictions)}.")
    folder.scores.path.unlink(missing_ok=True)  # so that old scores never stand beside new predictions
    with atomic_file(folder.predictions) as partial, partial.open("w") as stream:
        references = (one if len(one) > 1 else one[0] for one in map(corpus.summaries, range(len(corpus))))
        write_rows(stream, (found[i].row(corpus.id(i), corpus.document(i), x) for i, x in enumerate(references)))
    scores = score_predictions(folder.predictions, rouge=stage.config.rouge)
    facts = {"overlap": stage.data.overlap(), "step": folder.selection.read()["step"], "stamp": stamp.values}
    packages = {name: version(name) for name in ("torch", "transformers")} | {"segre-dist": __version__}
    folder.scores.write(
        means(scores.only("rouge")) | facts | {"checksum": digest_of_files([folder.predictions]), "packages": packages}
    )
    folder.unfinished.path.unlink(missing_ok=True)
    return scores


def _read_unfinished(folder: RunFolder, stamp: Stamp) -> dict[int, Summary]:
    if not (stored := folder.unfinished.read()) or stamp.differences(stored["stamp"]):
        return {}
    return {int(index): Summary.of(one) for index, one in stored["summaries"].items()}
