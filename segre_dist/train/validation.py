"""Decodes documents over all ranks, and scores a model in training by the text that it writes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, cast

from segre_dist import console
from segre_dist.data.corpus import Corpus
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.errors import memory_advice
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.rouge import Rouge, has_words, mean_rouge
from segre_dist.metrics.scores import evaluate
from segre_dist.parallel.engine import Engine
from segre_dist.parallel.world import StoppedTogether, World
from segre_dist.store.run_folder import TrainState
from segre_dist.summarizer import Summarizer, Summary
from segre_dist.train.sampler import seeded_subset
from segre_dist.train.stage import Stage

_SAMPLES = 3
_COLLAPSED = 0.25  # a larger share of degenerate summaries brings a warning
_STOCK_REPEATS = 3  # a summary that so many different documents get says nothing about any of them


def summarize_corpus(
    summarizer: Summarizer,
    corpus: Corpus,
    indices: Sequence[int],
    search: Search,
    world: World,
    label: str,
) -> dict[int, Summary]:
    """Each document is decoded by one rank, and every rank gets all summaries. After a signal some are missing."""
    share, own = world.share(indices), {}
    summaries = zip(share, summarizer.stream(map(corpus.document, share), search), strict=True)
    with console.progress(label, len(share)) as advance, memory_advice("Lower decode.batch_size or decode.beams."):
        for index, summary in world.until_stopped(summaries):
            own[index] = summary
            advance()
    return {index: summary for part in world.gather(own) for index, summary in part.items()}


def chooses_revisions(stage: Stage) -> bool:
    """Under `mbr=versions` each document chooses for itself."""
    return stage.objective.revises and stage.config.decode.revisions is None and stage.search.mbr != "versions"


def validate(stage: Stage, engine: Engine, state: TrainState) -> dict[str, Any]:
    """`score`, which chooses the best model, is the final texts' mean ROUGE after `chosen_revisions`.

    A run that has scored its start without Treebank tokenising goes on so, since its scores are compared.
    """
    corpus, start, search = cast(Corpus, stage.data.validation), state.start, stage.search
    if chooses_revisions(stage) and not (state.step or stage.start.stored.revises):
        search = replace(search, revisions=0)  # the starting model is not made to revise with a new second encoder
    indices, revisions = seeded_subset(len(corpus), stage.config.validation.size, stage.config.seed), search.revisions
    summarizer = Summarizer(InferenceModel(stage.model, engine.read, engine.world.device, engine.dtype))
    found = summarize_corpus(summarizer, corpus, indices, search, engine.world, "validation")
    if len(found) < len(indices):
        raise StoppedTogether
    summaries = [found[index] for index in indices]
    scored = partial(evaluate, tokenizer="ascii" if start and "tokens:ascii" in start["signature"] else None)
    predictions = [
        Prediction(summary.text, [corpus.summary(index)], [summary.after(n).text for n in range(revisions + 1)])
        for summary, index in zip(summaries, indices, strict=True)
    ]
    scores, chosen = scored(predictions), revisions
    if chooses_revisions(stage):
        # Of equal scores the first wins, since every revision costs a search.
        chosen = max(range(revisions + 1), key=lambda n: mean_rouge(scores["revisions"][n]))
    if chosen < revisions:
        predictions = [replace(one, text=one.versions[chosen]) for one in predictions]
        scores = scored(predictions)
    repeats = Counter(one.text for one in predictions)
    degenerate = fmean(not has_words(one.text) or repeats[one.text] >= _STOCK_REPEATS for one in predictions)
    if degenerate > _COLLAPSED:
        console.warn(
            f"{degenerate:.0%} of the validation summaries have no words, or are the same for several documents. "
            "If training caused that, lower train.lr or raise objective.nll_weight."
        )
    return {
        "score": mean_rouge(scores),
        "chosen_revisions": chosen,
        **scores,
        "share_degenerate": degenerate,
        "share_at_max_length": fmean(stage.search.is_at_limit(len(one.after(chosen).tokens)) for one in summaries),
        "samples": [
            {"id": corpus.id(index), "reference": one.references[0], "versions": one.versions}
            for index, one in zip(indices[:_SAMPLES], predictions, strict=False)
        ],
    }


def in_words(report: dict[str, Any]) -> str:
    tried = len(report["revisions"]) - 1
    return (
        f"validation ROUGE {' / '.join(f'{report[name]:.2f}' for name in Rouge._fields)}"
        + (f" after {report['chosen_revisions']} of {tried} revisions" if tried else "")
        + f", {report['words']:.0f} words, {report['share_at_max_length']:.0%} at the length limit"
    )
