"""Whether a folder holds this stage's run, how far that came, and which checkpoint it goes on from."""

from pathlib import Path

from segre_dist import console
from segre_dist.errors import Damaged, UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.store.atomic import recover_folder
from segre_dist.store.run_folder import TrainState
from segre_dist.store.stamp import UNKNOWN, Stamp
from segre_dist.train.checkpoint import verified_state
from segre_dist.train.stage import Stage
from segre_dist.train.stamps import validation_stamp, weights_stamp


def stored_state(stage: Stage) -> TrainState | None:
    """The furthest that an earlier run in this folder came. Another run is refused."""
    folder = stage.folder
    if not (stored := folder.latest_state()):
        return None
    state = _checked(stage, TrainState(**stored))
    recover_folder(folder.model)
    if (reached := max(state.step, folder.selection.read().get("step", 0))) > stage.steps:
        raise UserError(
            f"{folder.path} holds another run: it has made {reached:,} updates, and these settings ask for "
            f"{stage.steps:,}. Ask for at least as many, or choose another output_dir."
        )
    return state


def _checked(stage: Stage, state: TrainState) -> TrainState:
    """With today's stamps, which may know more than an earlier release's."""
    # A schedule may be spelt out with the values that it had by default.
    spelt = [f"train.{key}" for key in ("lr", "warmup") if getattr(stage.config.train, key) == getattr(state, key)]
    weights, validation = weights_stamp(stage).without(*spelt), validation_stamp(stage)
    if stage.is_over(state):  # the test set may then be decoded in another way
        validation = validation.without("decode.")
    if changed := weights.differences(state.weights_stamp) or validation.differences(state.validation_stamp):
        raise UserError(
            f"{stage.folder.path} holds another run: {'; '.join(changed)}. Undo that, or choose another output_dir."
        )

    def updated(stored: dict[str, object], stamp: Stamp) -> dict[str, object]:
        return {
            key: value for key, value in stored.items() if value != UNKNOWN or key.startswith("decode.")
        } | stamp.values

    state.weights_stamp, state.validation_stamp = (
        updated(state.weights_stamp, weights),
        updated(state.validation_stamp, validation),
    )
    return state


def is_finished(stage: Stage) -> bool:
    state, outcome = stored_state(stage), stage.folder.training.read()
    if state is None or not stage.is_over(state) or outcome.get("step") != state.step:
        return False
    if state.model and not (
        stage.folder.model.is_dir() and ModelFolder.open(stage.folder.model).digest() == state.model
    ):
        raise UserError(
            f"{stage.folder.model} no longer holds the model that this run kept. Put that back, or choose "
            "another output_dir."
        )
    return True


def resume_point(stage: Stage) -> tuple[TrainState, Path | None]:
    """The newest checkpoint that is whole, or else a new state."""
    stored, damage = stored_state(stage), None
    for checkpoint in stage.folder.saved_checkpoints():
        try:
            state = _checked(stage, verified_state(stage.folder, checkpoint))
        except Damaged as error:
            damage = damage or error
        else:
            if damage:
                console.warn(f"{damage} Training goes on from {checkpoint}.")
            return state, checkpoint
    if damage:
        raise Damaged(f"{damage} No earlier checkpoint is whole. Put a copy of it back, or choose another output_dir.")
    if stored and stored.step:
        raise UserError(
            f"Training cannot go on from step {stored.step}, because {stage.folder.checkpoints} has no checkpoint."
        )
    return TrainState(weights_stamp(stage).values, validation_stamp(stage).values, **vars(stage.schedule)), None
