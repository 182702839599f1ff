"""Adds to a pool what the objective wants to know about its candidates, such as their ROUGE."""

from collections.abc import Sequence

from segre_dist import console
from segre_dist.data.pool import Pool
from segre_dist.objectives.base import Example, Sample
from segre_dist.parallel.world import StoppedTogether, World
from segre_dist.train.stage import Stage


def make_notes(stage: Stage, pool: Pool, shards: Sequence[int], world: World) -> None:
    config, corpus = stage.config.objective, stage.train
    for name, kind in stage.objective.notes(config).items():
        key = stage.note_keys[name]
        if not (missing := world.agreed([shard for shard in shards if not pool.has_note(key, shard)])):
            continue
        note, own, done = kind(config, stage.origin, world.device), world.share(missing), 0
        with console.progress(f"candidates, {kind.name}, shard", len(own)) as advance:
            for shard in world.until_stopped(own):
                samples = []
                for index in pool.documents_of(shard):
                    example = Example(corpus.source(index).tokens, corpus.reference(index), pool.candidates(index))
                    samples.append(Sample.of(example, corpus, index, stage.origin.tokenizer))
                pool.write_note(key, shard, note(samples))
                done += 1
                advance()
        if sum(world.gather(done)) < len(missing):
            raise StoppedTogether
