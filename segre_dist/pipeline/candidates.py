"""Fills the pool of candidates, shard by shard."""

from dataclasses import asdict
from statistics import fmean

from segre_dist import console
from segre_dist.data.pool import Candidate, Pool
from segre_dist.decode.frozen import FrozenModel
from segre_dist.decode.revise import draft_candidates
from segre_dist.parallel.world import World
from segre_dist.train.stage import Stage


def make_candidates(stage: Stage, world: World) -> Pool:
    """The pool for the stage's training data, written by the model that it starts from."""
    settings, corpus = stage.config.candidates, stage.train
    search = stage.search.for_candidates(settings)
    stamp = {
        **asdict(search),
        "forced tokens": [stage.origin.special.forced_first, stage.origin.special.forced_last],
        "lowercase": stage.origin.extras.lowercase,
        "the model's hash": stage.origin.fingerprint,
        "the data's hash": corpus.digest,
    }
    with world.main_first():
        pool = Pool(stage.folder / "candidates", len(corpus), stamp, stage.origin.name)
    # Rank 0's list holds for all, since a slower rank might already see a faster one's shards.
    missing = world.gather(pool.missing_shards())[0]
    if not missing:
        console.say(f"candidates: complete in {pool.folder}")
        return pool

    console.say(f"candidates: {search}")
    drafter = stage.origin.with_extras(revises=False)
    model = FrozenModel.load(drafter, stage.config.train.precision, world.device)
    shards, distinct = world.share(missing), []
    with console.progress("candidates", sum(len(pool.documents_of(shard)) for shard in shards)) as advance:
        for shard in shards:
            documents, rows = pool.documents_of(shard), []
            for found in draft_candidates(model, (corpus.source(index).tokens for index in documents), search):
                rows.append(
                    [
                        Candidate(
                            drafter.tokenizer.decode(one.text.tokens),
                            one.text.tokens,
                            one.text.cut,
                            sum(one.logprobs),
                            one.score,
                        )
                        for one in found
                    ]
                )
                distinct.append(len({candidate.text for candidate in rows[-1]}))
                advance()
            pool.write_shard(shard, [corpus.id(index) for index in documents], rows)
    # This is also where the ranks wait for each other's shards.
    mean = fmean(count for counts in world.gather(distinct) for count in counts)
    console.say(f"candidates: {mean:.1f} of {settings.count} are distinct on average")
    return pool
