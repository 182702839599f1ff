"""Every setting, with its type, default and meaning."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from segre_dist.config.decoding import Candidates as Candidates
from segre_dist.config.decoding import DecodeConfig
from segre_dist.config.decoding import DecodeOptions as DecodeOptions
from segre_dist.config.decoding import Judge as Judge
from segre_dist.config.decoding import Mbr as Mbr
from segre_dist.config.decoding import Reviser as Reviser
from segre_dist.config.decoding import Stock as Stock
from segre_dist.config.objectives import AnyObjectiveConfig, ObjectiveConfig, objective_config
from segre_dist.config.section import EVERYTHING, HASHED, NOTHING, Affects, Section, Share

Precision = Literal["auto", "float32", "bfloat16", "float16"]
RevisionMemory = Literal["source+draft", "draft"]
Split = Literal["train", "validation", "test"]
Truncation = Literal["head", "head_tail", "chunks"]
Lists = Literal["sentences", "references"]
WordSplitter = Literal["ptb", "ascii", "unicode"]
Combine = Literal["pooled", "max", "mean"]
Overlap = Literal["stop", "drop", "keep"]
Freeze = Literal["nothing", "encoder"]

FROM_SCRATCH = "from_scratch"  # as a model's name

_WEIGHTS = Affects("weights")
_HASHED_TRAIN = Affects("candidates", "weights", stamped=False)
_HASHED_VALIDATION, _HASHED_TEST = Affects("validation", stamped=False), Affects("predictions", stamped=False)
_MAY_CHANGE = Affects("weights", stamped=False)


class ScratchConfig(Section):
    affects = HASHED

    tokens: Literal["subwords", "words"] = "subwords"
    """Byte-level BPE `subwords`, or `words` with an unknown word for the rest."""
    vocabulary: Annotated[int, Field(ge=4)] = 32_000
    """Most tokens, from the training documents and references."""
    width: PositiveInt = 512
    """Of the model. Its feed-forward layers are four times as wide."""
    layers: PositiveInt = 6
    """Of the encoder, and of the decoder."""
    heads: PositiveInt = 8
    """Of each attention."""

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self


class LoraConfig(Section):
    affects = _WEIGHTS

    rank: NonNegativeInt = 0
    """Train low-rank adapters of this rank, and freeze the rest. 0 trains all weights."""
    alpha: PositiveFloat | None = None
    """An adapter's output is multiplied by alpha / rank. Default: the rank."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Of an adapter's input."""
    targets: str = "q_proj,v_proj"
    """The linear layers to adapt, of `q_proj`, `k_proj`, `v_proj`, `out_proj`, `fc1` and `fc2`, in any backbone."""

    @property
    def target_names(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.targets.replace(",", " ").split())))

    @model_validator(mode="after")
    def _targets_are_known(self) -> Self:
        known = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
        if not self.target_names or set(self.target_names) - set(known):
            raise ValueError(f"targets must be some of {', '.join(known)}, with commas between them")
        return self


class ModelConfig(Section):
    name: Annotated[str, HASHED] = "facebook/bart-large-cnn"
    """A BART, mBART, PEGASUS or T5, a LoRA adapter or a trained model: a hub name or a folder. Or `from_scratch`."""
    prefix: Annotated[str | None, HASHED] = None
    """Text before each document, or `none`. Default: the checkpoint's, such as T5's `summarize: `."""
    source_language: Annotated[str | None, HASHED] = None
    """mBART's code for the documents, such as `de_DE`. Default: its tokenizer's."""
    target_language: Annotated[str | None, HASHED] = None
    """Its code for the summaries. Default: the checkpoint's, or else that of the documents."""
    dropout: Annotated[Annotated[float, Field(ge=0, lt=1)] | None, _WEIGHTS] = None
    """Residual dropout, and a cap on the other kinds, so 0 turns all off. Default: the checkpoint's."""
    revision_memory: Annotated[RevisionMemory, _WEIGHTS] = "source+draft"
    """What the decoder attends to when it revises: `source+draft`, or `draft` as in Eq. 4."""
    drafts: Annotated[int, Field(ge=1, le=64), _WEIGHTS] = 1
    """How many drafts the second encoder reads at once: the one to revise, and others from a diverse search."""
    pointer: Annotated[bool, HASHED] = False
    """Add a pointer-generator head, which copies from what the decoder attends to."""
    lora: LoraConfig = LoraConfig()
    scratch: ScratchConfig = ScratchConfig()


class Limits(Section):
    train: Annotated[PositiveInt | None, _HASHED_TRAIN] = None
    """Use only the first so many training documents."""
    validation: Annotated[PositiveInt | None, _HASHED_VALIDATION] = None
    """Use only the first so many validation documents."""
    test: Annotated[PositiveInt | None, _HASHED_TEST] = None
    """Use only the first so many test documents."""


class ColumnNames(Section):
    affects = HASHED

    document: str | None = None
    """Default: the first of `document`, `article`, `text`, `dialogue`, `source` and `src` that the data has."""
    summary: str | None = None
    """Default: the first of `summary`, `highlights`, `reference`, `target`, `tgt` and `abstract`, also numbered."""
    id: str | None = None
    """Default: `id`, or else the row's position."""
    lists: Lists | None = None
    """Whether a list of summaries holds one's `sentences` or several `references`, where that is not plain."""


class SplitColumns(Section):
    affects = HASHED

    document: str | None = None
    """If this split's differs from `data.columns.document`."""
    summary: str | None = None
    """The same for the summary."""
    id: str | None = None
    """And for the id."""


class RougeConfig(Section):
    affects = Affects("validation", "predictions")

    tokenizer: Annotated[WordSplitter | None, Affects("weights", "validation", "predictions")] = None
    """ROUGE's words: `ptb`, `ascii` or `unicode`. Default: `ptb` for English references, and else `unicode`."""
    references: Combine = "pooled"
    """Over several references: their `pooled` counts, or the `max` or the `mean` of their scores."""


class Holdout(Section):
    affects = HASHED

    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Share of the documents in `data.train` to take out for validation."""
    test: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The same for testing."""
    seed: NonNegativeInt = 0
    """Chooses them. It is not the run's `seed`, so that runs with other seeds have the same splits."""


class DataConfig(Section):
    train: Annotated[str, _HASHED_TRAIN]
    """A file, a folder or a hub name, in one of the formats that docs/data.md lists."""
    validation: Annotated[str | None, _HASHED_VALIDATION] = None
    """The same for validation. Without it, the last model is kept."""
    test: Annotated[str | None, _HASHED_TEST] = None
    """The same for testing. Without it, `segre run` ends after training."""
    holdout: Holdout = Holdout()
    columns: ColumnNames = ColumnNames()
    validation_columns: SplitColumns = SplitColumns()
    test_columns: SplitColumns = SplitColumns()
    config: Annotated[str | None, HASHED] = None
    """The configuration of a Hugging Face data set, such as `3.0.0`."""
    limit: Limits = Limits()
    skip_blank: Annotated[bool, HASHED] = False
    """Skip and count blank training and validation rows, and keep blank test rows. Otherwise each is an error."""
    overlap: Annotated[Overlap, _HASHED_TRAIN] = "stop"
    """Where test documents also stand in the training data: `stop`, `drop` them from training, or `keep` them."""
    lowercase: bool = False
    """Lower-case all text. The trained model remembers this."""
    max_source_length: Annotated[int, Field(ge=3)] | None = None
    """Cut documents to this many tokens. Default: the model's limit, and 16,384 with `truncation=chunks`."""
    truncation: Truncation | None = None
    """Keep a long document's `head` or `head_tail`, or read it in `chunks`. Needed if over a quarter would be lost."""
    max_summary_length: Annotated[int, Field(ge=3), Affects("candidates", "weights")] = 256
    """Cut training references to this many tokens, or to the model's limit if that is lower."""

    def has(self, split: Split) -> bool:
        return bool(getattr(self, split) or getattr(self.holdout, split))

    @model_validator(mode="after")
    def _holdout_leaves_room(self) -> Self:
        if self.holdout.validation + self.holdout.test >= 1:
            raise ValueError("holdout.validation and holdout.test leave nothing to train on")
        for split in ("validation", "test"):
            if getattr(self, split) and getattr(self.holdout, split):
                raise ValueError(f"set {split} or holdout.{split}, not both; data.{split}=null clears a recipe's")
        return self


class CandidatesConfig(Section):
    affects = Affects("candidates", "weights")

    count: PositiveInt = 16
    """Candidates for each document. Their lengths and n-gram blocking come from `decode`."""
    method: Literal["search", "sample"] = "search"
    """Diverse beam `search`, or `sample` with the temperature, top-p, epsilon and seed of `decode`."""
    groups: PositiveInt | None = None
    """Groups of diverse beam search; 1 is plain beam search. Default: one for each candidate."""
    diversity_penalty: NonNegativeFloat = 1.0
    """What a token loses for each beam of an earlier group that took it at the same step."""
    file: Annotated[str | None, _WEIGHTS, _HASHED_TRAIN] = None
    """Take the first `count` for each document from BRIO's files: a `.out` file, or its JSON files or their folder."""
    refresh_every: PositiveInt | None = None
    """Make no stored pool. Instead, every so many updates, the model in training writes the candidates for the next."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """With `refresh_every`, a moving average writes them, which keeps this share of itself at each update."""

    @property
    def group_count(self) -> int:
        return self.groups or self.count

    @model_validator(mode="after")
    def _groups_are_diverse(self) -> Self:
        groups = self.group_count
        if self.count % groups:
            raise ValueError(f"count ({self.count}) must be a multiple of groups ({groups})")
        if groups > 1 and self.diversity_penalty == 0:
            raise ValueError("with diversity_penalty=0 all groups give the same text; raise it, or set groups=1")
        if self.file and self.method == "sample":
            raise ValueError("set file or method=sample, not both")
        if self.file and self.refresh_every:
            raise ValueError("set file or refresh_every, not both")
        if self.momentum and not self.refresh_every:
            raise ValueError("momentum is for online candidates, so set refresh_every too")
        return self


class Budget(Section):
    affects = _WEIGHTS

    steps: Annotated[NonNegativeInt | None, _MAY_CHANGE] = None
    """Updates to make. Setting this clears a recipe's `epochs`."""
    epochs: Annotated[NonNegativeInt | None, _MAY_CHANGE] = None
    """Passes over the data. Setting this clears a recipe's `steps`. With neither, `train` makes one and `mle` none."""
    lr: PositiveFloat | None = None
    """The rate is lr * min(step^-0.5, step * warmup^-1.5). It peaks at 3.65e-5, or 7e-4 from scratch or with LoRA."""
    warmup: NonNegativeInt | None = None
    """Updates until the peak. Default: a tenth of all updates, and at most 3000."""

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("set steps or epochs, not both")
        return self


class MleStage(Budget):
    affects = NOTHING  # the next stage has its model's hash

    label_smoothing: Share | None = None
    """Default: `objective.label_smoothing` if you set that, and else 0. Setting that clears a recipe's value here."""


class TrainConfig(Budget):
    batch_size: PositiveInt = 16
    """Documents in an update, over all ranks."""
    micro_batch_tokens: Annotated[PositiveInt | None, NOTHING] = None
    """Tokens that a rank takes at a time, in whole documents. Default: what the GPU has room for, and 4096 on a CPU."""
    freeze: Freeze = "nothing"
    """`encoder` keeps the first encoder and the embeddings as they are."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's decay of matrices. Biases and norms have none."""
    max_grad_norm: NonNegativeFloat = 1.0
    """Gradients are clipped to this norm; 0 turns that off."""
    optimizer: Annotated[Literal["adamw", "apex"], _MAY_CHANGE] = "adamw"
    """PyTorch's fused `adamw`, or the same update by NVIDIA `apex`'s FusedAdam."""
    precision: Annotated[Precision, Affects("predictions"), Affects(*EVERYTHING, stamped=False)] = "auto"
    """For training and decoding in a run: `float32`, `bfloat16`, `float16`, or `auto` for bfloat16 where native."""
    activation_checkpointing: Annotated[bool, NOTHING] = False
    """Compute each layer again in the backward pass, to save memory."""
    save_every: Annotated[PositiveInt, NOTHING] = 1000
    """Updates between checkpoints. The last update is always saved."""
    profile: Annotated[NonNegativeInt, NOTHING] = 0
    """Write a profiler's trace of so many updates, after the first three, to `tensorboard/updates.pt.trace.json`."""


class ValidationConfig(Section):
    affects = Affects("validation")

    size: PositiveInt = 500
    """Documents in the seeded subset that validation decodes."""
    every: PositiveInt | None = None
    """Updates between validations. Default: an epoch, and at most 1000. Step 0 and the last one always have one."""
    patience: PositiveInt | None = None
    """Stop after this many validations in a row without a new best."""
    revisions: Annotated[NonNegativeInt, _WEIGHTS] = 3
    """Unless `decode.revisions` is set, validation tries up to this many, and the model stores the best number."""
    step_0_competes: bool = True
    """Whether `model/` may stay the untrained model if no later step beats it. Sweeps turn this off."""


class Config(Section):
    output_dir: Annotated[str, NOTHING] = "runs/segre"
    """The run's folder. A relative one lies under `$SEGRE_SCRATCH` if that is set."""
    seed: Annotated[int, Field(ge=0, lt=2**32), Affects("weights", "validation")] = 0
    """Seeds the data order, the drawn drafts, dropout and the validation subset."""
    engine: Annotated[str | None, NOTHING] = None
    """`single`, `ddp`, `zero1` to `zero3`, `zero3_offload`, `fsdp` or a DeepSpeed JSON. Default: the fastest to fit."""
    model: ModelConfig = ModelConfig()
    data: DataConfig
    mle: MleStage = MleStage()
    candidates: CandidatesConfig = CandidatesConfig()
    objective: SerializeAsAny[ObjectiveConfig] = objective_config()
    train: TrainConfig = TrainConfig()
    validation: ValidationConfig = ValidationConfig()
    decode: DecodeConfig = DecodeConfig()
    rouge: RougeConfig = RougeConfig()

    @field_validator("objective", mode="before")
    @classmethod
    def _of_its_own_kind(cls, value: Any) -> Any:
        return objective_config(**value) if isinstance(value, dict) else value

    @model_validator(mode="before")
    @classmethod
    def _all_objectives_start_alike(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A baseline's default smoothing is not for the MLE stage. That is stored, since a saved value looks chosen."""
        given, mle = values.get("objective"), dict(values.get("mle", {}))
        if isinstance(given, dict) and "label_smoothing" not in given and mle.get("label_smoothing") is None:
            with suppress(ValueError):  # which the field reports
                mle |= {"label_smoothing": 0.0} if objective_config(**given).label_smoothing else {}
        return values | {"mle": mle}

    @classmethod
    def settings(cls) -> dict[str, FieldInfo]:
        """By dotted key, those of every objective included."""
        config = cls(data=DataConfig(train=""), objective=AnyObjectiveConfig())
        return {key: field for key, _, field, _ in config.walk()}

    @property
    def folder(self) -> Path:
        return Path(os.environ.get("SEGRE_SCRATCH", ""), Path(self.output_dir).expanduser())

    def for_mle(self) -> Self | None:
        """The settings of the MLE stage, if there is one."""
        if not (self.mle.steps or self.mle.epochs):
            return None
        train = dict(self.mle) | {"freeze": "nothing"}
        smoothing = self.objective.label_smoothing if (own := train.pop("label_smoothing")) is None else own
        objective = objective_config(
            name="mle", label_smoothing=smoothing, coverage_weight=self.objective.coverage_weight
        )
        unrevised = {"reviser": None, "judge": None}
        return self.changed(objective=objective, train=train, validation={"step_0_competes": True}, decode=unrevised)
