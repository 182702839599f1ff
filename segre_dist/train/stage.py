"""One stage of training: what it is made of, where it writes, and whether a stored run is the same run."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from segre_dist.config import FROM_SCRATCH, Config, DecodeOptions
from segre_dist.data.corpus import Corpus
from segre_dist.decode.search import Search
from segre_dist.errors import UserError
from segre_dist.model.folder import ModelFolder
from segre_dist.objectives import objective_class
from segre_dist.objectives.base import Objective
from segre_dist.store.records import differences, digest, read_record
from segre_dist.train import checkpoint
from segre_dist.train.disk import Footprint, require_space
from segre_dist.train.logs import METRICS_FILE
from segre_dist.train.sampler import Sampler, seeded_subset
from segre_dist.train.schedule import Schedule, total_steps

RECORD_VERSION = 1  # of training.json and selection.json
SELECTION_FILE = "selection.json"
_RECORD, _CHECKPOINTS = "training.json", "checkpoints"


def has_trained(folder: Path) -> bool:
    return (folder / _RECORD).exists() or checkpoint.latest(folder / _CHECKPOINTS) is not None


def _changes(stored: dict[str, Any], wanted: dict[str, Any]) -> str:
    """A setting that is newer than the stored run had its default there."""
    defaults = {key: setting.default for key, setting in Config.settings() if key in wanted}
    return differences(defaults | stored, wanted)


@dataclass
class State:
    """All that a resumed run needs beside its tensors. Data order and randomness follow from `step`."""

    meaning: dict[str, Any]
    conditions: dict[str, Any]
    lr: float
    warmup: int
    step: int = 0
    start: dict[str, Any] | None = None  # validation at step 0
    last_score: float | None = None
    stale_validations: int = 0  # in a row without a new best
    unlogged: dict[str, float] | None = None  # the values of `step`, if a signal cut its validation short
    loss_scale: float | None = None  # of float16
    online: list[list[dict[str, Any]]] = field(default_factory=list)  # the candidates of the next updates

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.lr, self.warmup)


@dataclass(frozen=True)
class Stage:
    name: str
    folder: Path
    config: Config
    start: ModelFolder  # the model that it starts from
    train: Corpus
    validation: Corpus | None
    decode: DecodeOptions

    @property
    def objective(self) -> type[Objective]:
        return objective_class(self.config.objective)

    @property
    def model_folder(self) -> Path:
        return self.folder / "model"

    @property
    def checkpoints(self) -> Path:
        return self.folder / _CHECKPOINTS

    @property
    def record(self) -> Path:
        """Written when training ends. It outlives the checkpoints, which users delete to save space."""
        return self.folder / _RECORD

    @cached_property
    def pretrained(self) -> ModelFolder:
        """The model as this stage trains it, with the most revisions that validation may choose."""
        revises, revisions = self.objective.revises, self.decode.revisions
        return self.start.with_extras(
            revises=revises,
            revisions=(self.config.validation.revisions if revisions is None else revisions) if revises else 0,
            revision_memory=self.config.model.revision_memory,
            drafts=self.config.model.drafts if revises else 1,
            mbr=self.search.mbr,
        )

    @property
    def chooses_revisions(self) -> bool:
        """Under `mbr=versions` each document chooses for itself."""
        return self.decode.revisions is None and self.search.mbr != "versions"

    def revisions_to_validate(self, step: int) -> int:
        """Step 0 stands for the starting model, which is not made to revise with a new second encoder."""
        is_new = step == 0 and "reviser" not in self.start.stored_additions
        return 0 if is_new and self.chooses_revisions else self.pretrained.extras.revisions

    @cached_property
    def search(self) -> Search:
        return Search.of(self.start, self.decode)

    @property
    def is_online(self) -> bool:
        return self.objective.uses_candidates and self.config.candidates.refresh_every is not None

    @cached_property
    def note_keys(self) -> dict[str, str]:
        """Under which the pool stores each of the objective's notes."""
        config = self.config.objective
        notes = self.objective.notes(config).items()
        return {name: f"{note.name}-{digest(note.depends_on(config))[:8]}" for name, note in notes}

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(len(self.train), self.config.train.batch_size, self.config.seed)

    @cached_property
    def steps(self) -> int:
        return total_steps(self.config.train, self.sampler.steps_per_epoch)

    @cached_property
    def validation_subset(self) -> list[int]:
        return seeded_subset(len(self.validation or ()), self.config.validation.size, self.config.seed)

    def check_disk(self) -> None:
        """A new checkpoint is whole before the old one goes, so a run that saves twice needs room for two."""
        size, state = Footprint.of(self.config, self.start.config), self.stored_state()
        saves_twice = self.steps > self.config.train.save_every or (state is not None and state.step > 0)
        checkpoints = 0 if not self.steps else 2 if saves_twice else 1
        require_space(self.folder, checkpoints * size.checkpoint + size.model, [self.checkpoints, self.model_folder])

    def is_over(self, state: State) -> bool:
        patience = self.config.validation.patience
        is_stale = patience is not None and state.stale_validations >= patience
        return state.unlogged is None and (state.step >= self.steps or is_stale)

    def stored_state(self) -> State | None:
        """How far an earlier run in this folder came. One with other settings is refused."""
        latest = checkpoint.latest(self.checkpoints)
        stored = [checkpoint.read_state(latest)] if latest else []
        stored += [read_record(self.record, RECORD_VERSION)] if self.record.exists() else []
        if not stored:
            # A run that was stopped before its first checkpoint leaves a model too, but with a log beside it.
            leftovers = (self.model_folder / SELECTION_FILE, self.folder / METRICS_FILE)
            if self.model_folder.exists() and not all(path.exists() for path in leftovers):
                raise UserError(f"Training would replace {self.model_folder}. Choose another output_dir.")
            return None
        state = State(**max(stored, key=lambda fields: fields["step"]))
        changed = _changes(state.meaning, self._meaning)
        if not self.is_over(state):
            changed = changed or _changes(state.conditions, self._conditions)
        if changed:
            raise UserError(f"{self.folder} holds another run: {changed}. Undo that, or choose another output_dir.")
        if not self.is_over(state) and state.step and not latest:
            raise UserError(
                f"Training cannot go on from step {state.step}, because {self.checkpoints} has no checkpoint."
            )
        return state

    def is_finished(self) -> bool:
        state = self.stored_state()
        if state is None or not self.is_over(state) or not self.record.exists():
            return False
        return read_record(self.record, RECORD_VERSION)["step"] == state.step

    def new_state(self) -> State:
        config = self.config
        is_random = config.model.name == FROM_SCRATCH and config.objective.name == "mle"
        return State(self._meaning, self._conditions, **asdict(Schedule.of(config.train, self.steps, is_random)))

    @cached_property
    def _meaning(self) -> dict[str, Any]:
        """What the trained weights depend on. The engine, the precision and the length of the run may change."""
        sections = ["seed", "model.dropout", "objective.", "data.lowercase", "data.max_", "train.freeze"]
        sections += [f"train.{key}" for key in ("batch_size", "lr", "warmup", "weight_decay", "max_grad_norm")]
        sections += ["model.revision_memory", "model.drafts"] if self.objective.revises else []
        sections += ["candidates."] if self.objective.uses_candidates else []
        settings = {key: value for key, value in self.config.flat().items() if key.startswith(tuple(sections))}
        return settings | {
            "the first model's hash": self.start.fingerprint,
            "the training data's hash": self.train.digest,
        }

    @cached_property
    def _conditions(self) -> dict[str, Any]:
        """What must stay while training goes on, so that validation scores can be compared."""
        search = {f"decode.{key}": value for key, value in self.search.stamp().items()}
        if self.validation is None:
            return search if self.is_online else {}
        return search | {
            "decode.revisions": self.pretrained.extras.revisions,
            "the validation data's hash": self.validation.digest,
            "validation.size": len(self.validation_subset),
            "validation.step_0_competes": self.config.validation.step_0_competes,
        }
