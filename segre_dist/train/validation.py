"""Decodes documents over all ranks, and scores a model in training by the text that it writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, cast, get_args

from segre_dist import console
from segre_dist.config import WordSplitter
from segre_dist.data.corpus import Corpus
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.search import Search
from segre_dist.errors import memory_advice
from segre_dist.metrics.predictions import Prediction
from segre_dist.metrics.rouge import Rouge, has_words, mean_rouge
from segre_dist.metrics.scores import evaluate
from segre_dist.objectives import may_revise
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
    with (
        console.progress(label, len(share)) as advance,
        memory_advice("Lower decode.batch_size, decode.beams or decode.samples."),
    ):
        for index, summary in world.until_stopped(summaries):
            own[index] = summary
            advance()
    return {index: summary for part in world.gather(own) for index, summary in part.items()}


def choices(report: Mapping[str, Any]) -> dict[str, Any]:
    """The decoding options that a validation chose."""
    return {"revisions": report["chosen_revisions"], "reviser": report["reviser"], "judge": report["judge"]}


def chooses_revisions(stage: Stage) -> bool:
    """Under `mbr=versions` each document chooses for itself."""
    return may_revise(stage.config) and stage.config.decode.revisions is None and stage.search.mbr != "versions"


def validate(stage: Stage, engine: Engine, state: TrainState) -> dict[str, Any]:
    """The report of the way to revise that has the best `score`, which also chooses the best model."""
    searches = [replace(search, candidates=None) for search in stage.searches]
    if not (state.step or stage.start.stored.revises):  # the starting model is not made to use a new second encoder
        fallback = replace(searches[0], revisions=0) if chooses_revisions(stage) else searches[0]
        searches = [search for search in searches if not search.reads_drafts] or [fallback]
    summarizer = Summarizer(InferenceModel(stage.model, engine.read, engine.world.device, engine.dtype))
    reports = [_report(stage, summarizer, search, engine.world, state.start) for search in searches]
    best = max(reports, key=lambda report: report["score"])
    if best["share_degenerate"] > _COLLAPSED:
        console.warn(
            f"{best['share_degenerate']:.0%} of the validation summaries have no words, or are the same for several "
            "documents. If training caused that, lower train.lr or raise objective.nll_weight."
        )
    tried = [{key: report[key] for key in ("reviser", "judge", "chosen_revisions", "score")} for report in reports]
    return best | {"tried": tried}


def _report(
    stage: Stage, summarizer: Summarizer, search: Search, world: World, start: dict[str, Any] | None
) -> dict[str, Any]:
    """`score` is the final texts' mean ROUGE after `chosen_revisions`.

    A run goes on with the tokenizer that scored its start, since its scores are compared.
    """
    corpus = cast(Corpus, stage.data.validation)
    indices, revisions = seeded_subset(len(corpus), stage.config.validation.size, stage.config.seed), search.revisions
    found = summarize_corpus(summarizer, corpus, indices, search, world, "validation")
    if len(found) < len(indices):
        raise StoppedTogether
    summaries = [found[index] for index in indices]
    began = [one for one in get_args(WordSplitter) if start and f"tokens:{one}" in start["signature"]]
    rouge = stage.config.rouge
    scored = partial(evaluate, tokenizer=next(iter(began), rouge.tokenizer), combine=rouge.references)
    predictions = [
        Prediction(summary.text, corpus.summaries(index), [summary.after(n).text for n in range(revisions + 1)])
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
    return {
        "score": mean_rouge(scores),
        "chosen_revisions": chosen,
        "reviser": search.reviser,
        "judge": search.judge,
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
        + (f" after {report['chosen_revisions']} of {tried} revisions ({report['reviser']})" if tried else "")
        + f", {report['words']:.0f} words, {report['share_at_max_length']:.0%} at the length limit"
    )
