"""The stamp of each result of a stage: the settings that affect it, and the hashes of its inputs."""

from dataclasses import replace

from segre_dist.config.objectives import objective_config
from segre_dist.config.section import Result
from segre_dist.data.brio_import import open_candidates
from segre_dist.data.corpus import Corpus
from segre_dist.decode.search import Search
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives import own_code, unused_settings
from segre_dist.store.stamp import Stamp
from segre_dist.train.stage import Stage


def _settings(stage: Stage, result: Result, *searches: Search) -> Stamp:
    """With the decoding options of the first search, as far as any of them uses those."""
    config = stage.config.changed(candidates={"groups": stage.config.candidates.group_count})
    stamp = Stamp.of(config, result).without(*unused_settings(config))
    if not searches:
        return stamp
    unused = set.intersection(*(set(search.unused_options()) for search in searches))
    stamp = stamp.resolved("decode.", searches[0]).without(*(f"decode.{option}" for option in unused))
    return stamp | {f"decode.{key}": x for key, x in searches[0].of_checkpoint().items()}


def _writing(stage: Stage) -> Search:
    return stage.search.for_candidates(stage.config.candidates)


def _training_inputs(stage: Stage) -> dict[str, str | None]:
    file = stage.config.candidates.file if stage.objective.uses_candidates else None
    imported = {"the imported files' hash": file and open_candidates(file).fingerprint()}
    return imported | stage.start.identity("starting") | stage.data.train.identity("training")


def candidates_stamp(stage: Stage) -> Stamp:
    """`segre candidates` makes a pool whatever the objective."""
    stage = replace(stage, config=stage.config.changed(objective=objective_config()))
    stamp = _settings(stage, "candidates", _writing(stage)) | _training_inputs(stage)
    if stage.config.candidates.file:
        return stamp.without("decode.", "candidates.groups", "candidates.diversity_penalty")
    return stamp.without("data.max_summary_length")


def weights_stamp(stage: Stage) -> Stamp:
    notes = {f"the {name} note": key for name, key in stage.note_keys.items()}
    return _settings(stage, "weights") | _training_inputs(stage) | notes | own_code(stage.config.objective)


def validation_stamp(stage: Stage) -> Stamp:
    """What chose the kept model. Without validation data, only the search that wrote its candidates is left."""
    searches = [replace(search, candidates=None) for search in stage.searches]
    stamp = _settings(stage, "validation", *searches, *[_writing(stage)] * stage.objective.uses_candidates)
    chosen = {f"decode.{key}": getattr(stage.config.decode, key) for key in ("revisions", "reviser", "judge")}
    stamp |= {key: given for key, given in chosen.items() if key in stamp.values}
    if corpus := stage.data.validation:
        return (
            stamp | corpus.identity("validation") | {"validation.size": min(len(corpus), stage.config.validation.size)}
        )
    searched = candidates_stamp(stage).values if stage.objective.uses_candidates else {}
    return stamp.without(*stamp.values.keys() - searched.keys()) | {"the validation data's hash": None}


def predictions_stamp(stage: Stage, model: ModelFolder, corpus: Corpus, search: Search) -> Stamp:
    return _settings(stage, "predictions", search) | model.identity("trained") | corpus.identity("test")
