"""Keeps the best model so far in a stage's `model/` folder."""

import shutil
from typing import Any

from segre_dist.parallel.engine import Engine
from segre_dist.store.atomic import atomic_folder, recover_folder, remove_folders
from segre_dist.train.disk import writing
from segre_dist.train.stage import Stage
from segre_dist.train.validation import choices


def forget_earlier_start(stage: Stage) -> None:
    """One that never saved may have left a model. Unless step 0 replaces it, a resume would take it for the best."""
    recover_folder(stage.folder.model)
    if not stage.config.validation.step_0_competes and stage.folder.model.exists():
        remove_folders([stage.folder.model])


def keep_model(stage: Stage, engine: Engine, step: int, validation: dict[str, Any] | None) -> None:
    weights, folder = {}, stage.folder
    for name in engine.names():
        tensor = engine.read(name)  # a collective, so every rank reads
        if engine.world.is_main:
            weights[name] = tensor.to("cpu", copy=True)
    if engine.world.is_main:
        options = stage.search.own_options() | (choices(validation) if validation else {})
        with writing(folder.model), atomic_folder(folder.model) as partial:
            stage.model.save(partial, weights, stage.search.generation_config(), **options)
            folder.selection_in(partial).write({"step": step, "validation": validation})
            for added in folder.model.glob("*") if folder.has_trained() else ():  # by the user, such as a model card
                if not (partial / added.name).exists():
                    (shutil.copytree if added.is_dir() else shutil.copy2)(added, partial / added.name)
    engine.world.barrier()
