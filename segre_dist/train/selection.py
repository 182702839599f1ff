"""Keeps the best model so far in a stage's `model/` folder."""

from typing import Any

from segre_dist.parallel.engine import Engine
from segre_dist.store.atomic import atomic_folder, recover_folder, remove_folders
from segre_dist.store.records import read_record, write_record
from segre_dist.train.disk import writing
from segre_dist.train.stage import RECORD_VERSION, SELECTION_FILE, Stage


def selected(stage: Stage) -> dict[str, Any]:
    """The `step` of the kept model and its `validation`. The record lies with the weights, so the two always agree."""
    recover_folder(stage.model_folder)
    return read_record(stage.model_folder / SELECTION_FILE, RECORD_VERSION)


def best_so_far(stage: Stage) -> dict[str, Any] | None:
    """For a resumed stage. Where step 0 does not compete, there may be none yet."""
    recover_folder(stage.model_folder)
    return selected(stage) if stage.config.validation.step_0_competes or stage.model_folder.exists() else None


def forget_earlier_start(stage: Stage) -> None:
    """One that never saved may have left a model. Unless step 0 replaces it, a resume would take it for the best."""
    recover_folder(stage.model_folder)
    if not stage.config.validation.step_0_competes and stage.model_folder.exists():
        remove_folders([stage.model_folder])


def keep_model(stage: Stage, engine: Engine, step: int, validation: dict[str, Any] | None) -> None:
    weights = {}
    for name in engine.names():
        tensor = engine.read(name)  # a collective, so every rank reads
        if engine.world.is_main:
            weights[name] = tensor.to("cpu", copy=True)
    if engine.world.is_main:
        with writing(stage.model_folder), atomic_folder(stage.model_folder) as partial:
            model = stage.pretrained
            model = model.with_extras(revisions=validation["chosen_revisions"]) if validation else model
            model.save(partial, weights, stage.search.generation_config())
            write_record(partial / SELECTION_FILE, RECORD_VERSION, {"step": step, "validation": validation})
    engine.world.barrier()
