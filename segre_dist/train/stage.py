"""One stage of training, with every value resolved. It reads nothing from its folder."""

from dataclasses import dataclass, replace
from functools import cached_property

from segre_dist.config import FROM_SCRATCH, Config, Judge, Reviser, WordSplitter
from segre_dist.data.overlap import Splits
from segre_dist.decode.search import Search
from segre_dist.metrics.words import is_other_language
from segre_dist.model.folder import ModelFolder
from segre_dist.model.spec import Lora
from segre_dist.objectives import may_revise, note_keys, objective_class
from segre_dist.objectives.base import Objective
from segre_dist.store.run_folder import RunFolder, TrainState
from segre_dist.train.sampler import Sampler
from segre_dist.train.schedule import Schedule, total_steps


@dataclass(frozen=True)
class Stage:
    name: str
    folder: RunFolder
    config: Config
    start: ModelFolder
    data: Splits
    decoding: Search

    @property
    def objective(self) -> type[Objective]:
        return objective_class(self.config.objective)

    @cached_property
    def model(self) -> ModelFolder:
        """The starting model as this stage trains it."""
        revises, model = self.objective.revises, self.config.model
        return self.start.with_spec(
            revises=revises,
            revision_memory=model.revision_memory,
            drafts=model.drafts if revises else 1,
            lora=Lora.of(model.lora),
        )

    @cached_property
    def searches(self) -> list[Search]:
        """The ways to revise that validation tries, each with the most revisions that it may choose.

        They are edits that the model judges from the source, and what the objective trains a second encoder for.
        """
        decode, trained = self.config.decode, self.objective.second_encoder_job(self.config.objective)
        most = self.config.validation.revisions if decode.revisions is None else decode.revisions
        ways: list[tuple[Reviser, Judge]] = [("edit", "source")]
        ways += [("generate", "source")] if trained == "generate" else [("edit", "source+draft")] if trained else []
        allowed = [(decode.reviser or reviser, decode.judge or judge) for reviser, judge in ways]
        base = replace(self.decoding, revisions=most * may_revise(self.config))
        found = [replace(base, reviser=x, judge=judge if x == "edit" else "source") for x, judge in allowed]
        return list(dict.fromkeys(found)) if base.revisions else found[:1]

    @property
    def search(self) -> Search:
        """The one that is taken where validation does not choose."""
        return self.searches[0]

    @property
    def is_online(self) -> bool:
        return self.objective.uses_candidates and self.config.candidates.refresh_every is not None

    @cached_property
    def rouge_tokenizer(self) -> WordSplitter:
        """For the training data."""
        corpus = self.data.train
        sample = [corpus.summary(index) for index in range(0, len(corpus), 1 + len(corpus) // 10_000)]
        return self.config.rouge.tokenizer or ("unicode" if is_other_language(sample) else "ptb")

    @cached_property
    def note_keys(self) -> dict[str, str]:
        return note_keys(self.config)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(len(self.data.train), self.config.train.batch_size, self.config.seed)

    @cached_property
    def steps(self) -> int:
        return total_steps(self.config.train, self.sampler.steps_per_epoch)

    @property
    def schedule(self) -> Schedule:
        """Of a new run. A resumed one keeps its own."""
        is_random = self.config.model.name == FROM_SCRATCH and self.config.objective.name == "mle"
        return Schedule.of(self.config.train, self.steps, is_random or bool(self.config.model.lora.rank))

    def is_over(self, state: TrainState) -> bool:
        patience = self.config.validation.patience
        is_stale = patience is not None and state.stale_validations >= patience
        return state.unlogged is None and (state.step >= self.steps or is_stale)
