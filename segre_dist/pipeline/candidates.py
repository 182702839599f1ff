"""Fills the pool shard by shard: with candidates, and with the objective's notes about them, such as their ROUGE."""

from collections.abc import Sequence
from contextlib import nullcontext
from math import nan
from statistics import fmean
from typing import NamedTuple

from segre_dist import console
from segre_dist.data.brio_import import candidates_for, open_candidates
from segre_dist.data.pool import Candidate, Pool
from segre_dist.data.tokenizer import Tokenizer
from segre_dist.decode.encoded import batch_size
from segre_dist.decode.inference import InferenceModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.decode.search import Search
from segre_dist.decode.stepping import Hypothesis
from segre_dist.errors import memory_advice
from segre_dist.model.layers import describe_kernels
from segre_dist.model.precision import resolve_dtype
from segre_dist.objectives.base import Example, Sample
from segre_dist.parallel.world import StoppedTogether, World
from segre_dist.readers.sources import Source
from segre_dist.selfcheck import check_device
from segre_dist.train.stage import Stage
from segre_dist.train.stamps import candidates_stamp


class Part(NamedTuple):
    """One task's share of a candidates array."""

    number: int
    of: int


def make_candidates(stage: Stage, world: World, part: Part | None = None) -> Pool:
    """The pool for the stage's training data, written by the model that it starts from unless it is imported."""
    settings = stage.config.candidates
    search, given = stage.search.for_candidates(settings), open_candidates(settings.file) if settings.file else None
    stamp, facts = (
        world.on_main(candidates_stamp, stage),
        {"model": stage.start.name, "precision": stage.config.train.precision},
    )
    with world.main_first():
        pool = Pool(stage.folder, len(stage.data.train), stamp, **facts)
    shards = pool.shards[part.number :: part.of] if part else pool.shards
    is_whole = world.on_main(lambda: not any(pool.missing(shards, key) for key in [None, *stage.note_keys.values()]))
    # The points of a sweep share pools. The tasks of an array need no lock, since each has shards of its own.
    with nullcontext() if part or is_whole else world.lock(pool.folder, wait=True):
        # Rank 0's list holds for all, since a slower rank might already see a faster one's shards.
        if not (missing := [] if is_whole else world.on_main(pool.missing, shards)):
            console.say(f"candidates: {'this part is ' if part else ''}complete in {pool.folder}")
        elif given:
            _import(pool, world.share(missing), stage, given)
            world.barrier()
        else:
            with memory_advice("Lower decode.batch_size or candidates.count."):
                _fill(pool, missing, stage, search, world)
        _make_notes(stage, pool, [] if is_whole else shards, world)
    return pool


def _import(pool: Pool, shards: Sequence[int], stage: Stage, source: Source) -> None:
    """Another system's candidates have neither this model's log-probability nor a search score."""
    console.say(f"candidates: importing {source.name}")
    corpus, start, config = stage.data.train, stage.start, stage.config
    limit = min(config.data.max_summary_length, start.positions)

    def candidates(texts: Sequence[str], document: str) -> list[Candidate]:
        found = start.tokenizer.encode_summaries(
            texts, limit, [document] * len(texts), start.tokenizer.max_source_length
        )
        return [Candidate(start.tokenizer.decode(x.tokens, document), x.tokens, x.cut, nan, nan) for x in found]

    pools = candidates_for(corpus, source)
    for shard in pool.shards:
        documents = pool.documents_of(shard)
        given = list(zip(documents, pools, strict=False))
        if shard in shards:
            rows = [candidates(texts[: config.candidates.count], corpus.document(index)) for index, texts in given]
            pool.write_shard(shard, [corpus.id(index) for index in documents], rows)


def _fill(pool: Pool, missing: Sequence[int], stage: Stage, search: Search, world: World) -> None:
    console.say(f"candidates: {search}")
    corpus, drafter = stage.data.train, stage.start.with_spec(revises=False)
    check_device(drafter, world.device, dtype := resolve_dtype(stage.config.train.precision, world.device))
    model = InferenceModel.load(drafter, stage.config.train.precision, world.device)
    console.say(f"candidates: up to {batch_size(model, search)} documents at a time")
    console.say(f"candidates: {describe_kernels(drafter.spec.backbone, world.device, dtype)}")
    shards, distinct = world.share(missing), []
    with console.progress("candidates", sum(len(pool.documents_of(shard)) for shard in shards)) as advance:
        for shard in world.until_stopped(shards):
            documents, rows = pool.documents_of(shard), []
            sources = (corpus.source(index).tokens for index in documents)
            for index, found in world.until_stopped(
                zip(documents, draft_candidates(model, sources, search), strict=True)
            ):
                rows.append([_candidate(one, drafter.tokenizer, corpus.document(index)) for one in found])
                advance()
            if len(rows) == len(documents):
                pool.write_shard(shard, [corpus.id(index) for index in documents], rows)
                distinct += [len({candidate.text for candidate in row}) for row in rows]
    # This is also where the ranks wait for each other's shards.
    counts = [count for counts in world.gather(distinct) for count in counts]
    if len(counts) < sum(len(pool.documents_of(shard)) for shard in missing):
        console.say(f"candidates: stopped with {len(pool.missing(missing)):,} shards to go")
        raise StoppedTogether
    console.say(f"candidates: {fmean(counts):.1f} of {search.beams} are distinct on average")


def _candidate(one: Hypothesis, tokenizer: Tokenizer, document: str) -> Candidate:
    tokens = one.text.tokens
    return Candidate(tokenizer.decode(tokens, document), tokens, one.text.cut, sum(one.logprobs), one.score)


def _make_notes(stage: Stage, pool: Pool, shards: Sequence[int], world: World) -> None:
    config, corpus = stage.config.objective, stage.data.train
    for name, kind in stage.objective.notes(config).items():
        key = stage.note_keys[name]
        if not (missing := world.on_main(pool.missing, shards, key)):
            continue
        note, own, done = kind(config, stage.start, world.device), world.share(missing), 0
        with console.progress(f"candidates, {kind.name}, shard", len(own)) as advance:
            for shard in world.until_stopped(own):
                samples = []
                for index in pool.documents_of(shard):
                    example = Example(corpus.source(index).tokens, corpus.reference(index), pool.candidates(index))
                    samples.append(Sample.of(example, corpus, index, stage.start.tokenizer, stage.rouge_tokenizer))
                pool.write_note(key, shard, note(samples))
                done += 1
                advance()
        if sum(world.gather(done)) < len(missing):
            raise StoppedTogether
