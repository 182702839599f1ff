"""Every setting, with its type, default and meaning."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Precision = Literal["auto", "float32", "bfloat16", "float16"]
RevisionMemory = Literal["source+draft", "draft"]
Split = Literal["train", "validation", "test"]
Share = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def flat(self, prefix: str = "") -> dict[str, Any]:
        """The values by their dotted keys."""
        values: dict[str, Any] = {}
        for name, value in self:
            values |= value.flat(f"{prefix}{name}.") if isinstance(value, Section) else {prefix + name: value}
        return values

    def changed(self, **changes: Any) -> Self:
        """A copy with other values, which are not checked. A section takes a dictionary of its own changes."""
        inner = {name: getattr(self, name).changed(**x) for name, x in changes.items() if isinstance(x, dict)}
        return self.model_copy(update=changes | inner)

    @classmethod
    def settings(cls, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Each dotted key with its pydantic field."""
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                yield from field.annotation.settings(f"{prefix}{name}.")
            else:
                yield prefix + name, field


class ModelConfig(Section):
    name: str = "facebook/bart-large-cnn"
    """A BART checkpoint or a trained model: a hub name or a folder."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Residual dropout, and a cap on the other kinds, so 0 turns all off. Default: the checkpoint's."""
    revision_memory: RevisionMemory = "source+draft"
    """What the decoder attends to when it revises: `source+draft`, or `draft` as in Eq. 4."""


class Limits(Section):
    train: PositiveInt | None = None
    """Use only the first so many training documents."""
    validation: PositiveInt | None = None
    """Use only the first so many validation documents."""
    test: PositiveInt | None = None
    """Use only the first so many test documents."""


class DataConfig(Section):
    train: str
    """A JSON Lines file, a folder with `train.jsonl`, or a Hugging Face data set (a hub name or a local copy)."""
    validation: str | None = None
    """The same for validation. Without it, the last model is kept."""
    test: str | None = None
    """The same for testing. Without it, `segre run` ends after training."""
    config: str | None = None
    """The configuration of a Hugging Face data set, such as `3.0.0`."""
    limit: Limits = Limits()
    skip_blank: bool = False
    """Skip and count blank training and validation rows, and keep blank test rows. Otherwise each is an error."""
    lowercase: bool = False
    """Lower-case all text. The trained model remembers this."""
    max_source_length: Annotated[int, Field(ge=3)] | None = None
    """Cut documents to this many tokens. Default: the model's limit."""
    max_summary_length: Annotated[int, Field(ge=3)] = 256
    """Cut training references to this many tokens, or to the model's limit if that is lower."""


class CandidatesConfig(Section):
    count: PositiveInt = 16
    """Candidates for each document. Their lengths and n-gram blocking come from `decode`."""
    groups: PositiveInt | None = None
    """Groups of diverse beam search; 1 is plain beam search. Default: one for each candidate."""
    diversity_penalty: NonNegativeFloat = 1.0
    """What a token loses for each beam of an earlier group that took it at the same step."""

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
        return self


class ObjectiveConfig(Section):
    name: Literal["segre", "mle"] = "segre"
    """`segre`, or `mle` to train a plain BART on the references alone."""
    er_weight: NonNegativeFloat = 1.0
    """Weight of the expected-reward loss."""
    nll_weight: NonNegativeFloat = 0.05
    """Weight of the reference's negative log-likelihood. Under `mle` the default is 1."""
    nll_reduction: Literal["mean", "sum"] = "mean"
    """`mean` over tokens, or `sum` over each reference as in Eq. 2."""
    label_smoothing: Share = 0.0
    """Share of the NLL's target that is spread over the vocabulary."""
    lexical_reward: Literal["rouge1", "new_tokens"] = "rouge1"
    """`rouge1`, the gain in ROUGE-1 F1 over token ids, or `new_tokens`, which is Eq. 7."""
    semantic_share: Share = 0.5
    """Weight of the semantic reward against the lexical one (xi in Eq. 8). At 0 no momentum encoders run."""
    edit_weight: NonNegativeFloat = 0.0
    """Weight of an extra reward: how much nearer to the reference a candidate is in normalised edit distance."""
    momentum: Share = 0.5
    """Share of the momentum encoders that each update keeps (mu in Eq. 12)."""
    scale: PositiveFloat = 5.0
    """Candidates are weighted by softmax(scale * log P / length^alpha). Eq. 10 has scale 1."""
    alpha: NonNegativeFloat = 1.0
    """The exponent in that formula. Eq. 10 has 0."""
    draft_rate: Share = 0.25
    """Share of documents whose candidates are scored as drafts and not as revisions."""

    @property
    def uses_candidates(self) -> bool:
        return self.name != "mle"

    @model_validator(mode="before")
    @classmethod
    def _mle_is_unweighted(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"nll_weight": 1.0, **values} if values.get("name") == "mle" else values


class Budget(Section):
    steps: NonNegativeInt | None = None
    """Updates to make. Setting this clears a recipe's `epochs`."""
    epochs: NonNegativeInt | None = None
    """Passes over the data. Setting this clears a recipe's `steps`. With neither, `train` makes one and `mle` none."""
    lr: PositiveFloat | None = None
    """The rate is lr * min(step^-0.5, step * warmup^-1.5). Default: the value that makes it peak at 3.65e-5."""
    warmup: NonNegativeInt | None = None
    """Updates until the peak. Default: a tenth of all updates, and at most 3000."""

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("set steps or epochs, not both")
        return self


class TrainConfig(Budget):
    batch_size: PositiveInt = 16
    """Documents in an update, over all ranks."""
    micro_batch_tokens: PositiveInt = 4096
    """Tokens that a rank takes at a time, in whole documents with their candidates. Lower it to save memory."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's decay of matrices. Biases and norms have none."""
    max_grad_norm: NonNegativeFloat = 1.0
    """Gradients are clipped to this norm; 0 turns that off."""
    optimizer: Literal["adamw", "apex"] = "adamw"
    """PyTorch's fused `adamw`, or the same update by NVIDIA `apex`'s FusedAdam."""
    precision: Precision = "auto"
    """For training and decoding in a run: `float32`, `bfloat16`, `float16`, or `auto` for bfloat16 where native."""
    activation_checkpointing: bool = False
    """Compute each layer again in the backward pass, to save memory."""
    save_every: PositiveInt = 1000
    """Updates between checkpoints. The last update is always saved."""


class ValidationConfig(Section):
    size: PositiveInt = 500
    """Documents in the seeded subset that validation decodes."""
    every: PositiveInt | None = None
    """Updates between validations. Default: an epoch, and at most 1000. Step 0 and the last one always have one."""
    patience: PositiveInt | None = None
    """Stop after this many validations in a row without a new best."""
    step_0_competes: bool = True
    """Whether `model/` may stay the untrained model if no later step beats it. Sweeps turn this off."""


class DecodeOptions(Section):
    """Each means what it does in `transformers`, and defaults to the checkpoint's generation config."""

    beams: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Beam width. Default: the checkpoint's."""
    revisions: NonNegativeInt | None = None
    """Most revisions of a draft. Default: 3 after `segre` training, 0 for a plain BART."""
    min_length: NonNegativeInt | None = None
    """Fewest tokens before the end token, the decoder's start token included. Default: the checkpoint's."""
    max_length: Annotated[int, Field(ge=2)] | None = None
    """Most tokens, the start and end tokens included. Default: the checkpoint's, or 128 if it has none."""
    length_penalty: Annotated[float, Field(ge=-10, le=10)] | None = None
    """A finished beam's score is divided by its length to this power. Default: the checkpoint's."""
    no_repeat_ngram: NonNegativeInt | None = None
    """No n-gram of this size may repeat; 0 turns that off. Default: the checkpoint's."""

    @model_validator(mode="after")
    def _lengths_are_ordered(self) -> Self:
        if self.min_length is not None and self.max_length is not None and self.min_length > self.max_length:
            raise ValueError(f"min_length ({self.min_length}) exceeds max_length ({self.max_length})")
        return self


class DecodeConfig(DecodeOptions):
    lengths_from_data: bool = False
    """Take the length limits that are not set from the training references: their 5th and 99th percentiles."""


class Config(Section):
    output_dir: str = "runs/segre"
    """The run's folder. A relative one lies under `$SEGRE_SCRATCH` if that is set."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """Seeds the data order, the drawn drafts, dropout and the validation subset."""
    engine: str | None = None
    """`single`, `zero1`, `zero2`, `zero3`, `zero3_offload`, `fsdp` or a DeepSpeed JSON. Several ranks get `zero2`."""
    model: ModelConfig = ModelConfig()
    data: DataConfig
    mle: Budget = Budget()
    candidates: CandidatesConfig = CandidatesConfig()
    objective: ObjectiveConfig = ObjectiveConfig()
    train: TrainConfig = TrainConfig()
    validation: ValidationConfig = ValidationConfig()
    decode: DecodeConfig = DecodeConfig()

    @property
    def folder(self) -> Path:
        return Path(os.environ.get("SEGRE_SCRATCH", ""), Path(self.output_dir).expanduser())

    def for_mle(self) -> Self | None:
        """The settings of the MLE stage, if there is one."""
        if not (self.mle.steps or self.mle.epochs):
            return None
        objective = ObjectiveConfig(name="mle", label_smoothing=self.objective.label_smoothing)
        return self.changed(objective=objective, train=dict(self.mle), validation={"step_0_competes": True})
