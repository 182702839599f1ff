"""Keeps the best model so far in a stage's `model/` folder."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from segre_dist.model.adapter import write_adapter
from segre_dist.model.lora import is_frozen, merged
from segre_dist.model.seq2seq import Seq2Seq
from segre_dist.model.weights import ReadWeight, skeleton
from segre_dist.parallel.engine import Engine
from segre_dist.store.atomic import atomic_folder, recover_folder, remove_folders
from segre_dist.train.card import is_own_card
from segre_dist.train.disk import writing
from segre_dist.train.stage import Stage
from segre_dist.train.validation import choices


def forget_earlier_start(stage: Stage) -> None:
    """One that never saved may have left a model. Unless step 0 replaces it, a resume would take it for the best."""
    recover_folder(stage.folder.model)
    if not stage.config.validation.step_0_competes and stage.folder.model.exists():
        remove_folders([stage.folder.model])


def _on_main(engine: Engine, names: Iterable[str], read: ReadWeight, copy: bool) -> dict[str, Tensor]:
    tensors = ((name, read(name)) for name in names)  # a collective, so every rank reads
    return {name: tensor.to("cpu", copy=copy) for name, tensor in tensors if engine.world.is_main}


def keep_model(stage: Stage, engine: Engine, step: int, validation: dict[str, Any] | None) -> None:
    folder, spec = stage.folder, stage.model.spec
    plain = skeleton(Seq2Seq, replace(spec, lora=None)).state_dict()
    fixed = [name for name in plain if spec.lora and is_frozen(name)]  # no view of an engine's buffer, so not copied
    weights = _on_main(engine, fixed, merged(engine.read, spec.lora), copy=False)
    weights |= _on_main(engine, [name for name in plain if name not in fixed], engine.read, copy=True)
    adapters = _on_main(engine, [name for name in engine.names() if name not in plain], engine.read, copy=True)
    if engine.world.is_main:
        options = stage.search.own_options() | (choices(validation) if validation else {})
        with writing(folder.model), atomic_folder(folder.model) as partial:
            stage.model.save(partial, weights, stage.search.generation_config(), **options)
            if spec.lora:
                base = str(Path(name).resolve()) if Path(name := stage.start.name).is_dir() else name
                write_adapter(partial / "adapter", adapters, spec.lora, stage.model.backbone, base)
            folder.selection_in(partial).write({"step": step, "validation": validation})
            for added in folder.model.glob("*") if folder.has_trained() else ():  # by the user, such as a model card
                if not ((partial / added.name).exists() or is_own_card(added)):
                    (shutil.copytree if added.is_dir() else shutil.copy2)(added, partial / added.name)
    engine.world.barrier()
