"""Every setting, with its type, default and meaning."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from segre_dist.errors import suggestion

Precision = Literal["auto", "float32", "bfloat16", "float16"]
RevisionMemory = Literal["source+draft", "draft"]
Split = Literal["train", "validation", "test"]
Share = Annotated[float, Field(ge=0, le=1)]
Mbr = Literal["off", "versions", "beams", "diverse"]
Truncation = Literal["head", "head_tail"]
Overlap = Literal["stop", "drop", "keep"]
Freeze = Literal["nothing", "encoder"]

FROM_SCRATCH = "from_scratch"  # as a model's name

# Where an objective's defaults are not SeGRe's. BRIO's and GOLD's are their authors' for CNN/DailyMail.
OBJECTIVE_DEFAULTS: dict[str, dict[str, Any]] = {
    "mle": {"nll_weight": 1.0},
    "brio": {"er_weight": 10.0, "nll_weight": 0.1, "label_smoothing": 0.1, "scale": 1.0, "alpha": 2.0},
    "gold_p": {"nll_weight": 1.0, "label_smoothing": 0.1, "reward_floor": 1.0},
    "gold_s": {"nll_weight": 1.0, "label_smoothing": 0.1, "importance_floor": 0.1},
    "slic": {"nll_weight": 1.0, "scale": 1.0, "alpha": 0.0, "margin": 1.0, "quality": "latent"},
}


def _name_or_code(*names: str) -> AfterValidator:
    """One of the names, or module:attribute for a user's own code."""

    def check(value: str) -> str:
        if value not in names and ":" not in value:
            raise ValueError(f"{value} is unknown. {suggestion(value, names)} Your own is named as module:attribute")
        return value

    return AfterValidator(check)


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


class ScratchConfig(Section):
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


class ModelConfig(Section):
    name: str = "facebook/bart-large-cnn"
    """A BART or PEGASUS checkpoint, or a trained model: a hub name or a folder. Or `from_scratch`."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Residual dropout, and a cap on the other kinds, so 0 turns all off. Default: the checkpoint's."""
    revision_memory: RevisionMemory = "source+draft"
    """What the decoder attends to when it revises: `source+draft`, or `draft` as in Eq. 4."""
    drafts: Annotated[int, Field(ge=1, le=64)] = 1
    """How many drafts the second encoder reads at once: the one to revise, and others from a diverse search."""
    pointer: bool = False
    """Add a pointer-generator head, which copies from what the decoder attends to."""
    scratch: ScratchConfig = ScratchConfig()


class Limits(Section):
    train: PositiveInt | None = None
    """Use only the first so many training documents."""
    validation: PositiveInt | None = None
    """Use only the first so many validation documents."""
    test: PositiveInt | None = None
    """Use only the first so many test documents."""


class ColumnNames(Section):
    document: str | None = None
    """Default: the first of `document`, `article`, `text`, `dialogue`, `source` and `src` that the data has."""
    summary: str | None = None
    """Default: the first of `summary`, `highlights`, `reference`, `target`, `tgt` and `abstract`."""


class Holdout(Section):
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Share of the documents in `data.train` to take out for validation."""
    test: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The same for testing."""
    seed: NonNegativeInt = 0
    """Chooses them. It is not the run's `seed`, so that runs with other seeds have the same splits."""


class DataConfig(Section):
    train: str
    """A file, a folder or a hub name, in one of the formats that docs/data.md lists."""
    validation: str | None = None
    """The same for validation. Without it, the last model is kept."""
    test: str | None = None
    """The same for testing. Without it, `segre run` ends after training."""
    holdout: Holdout = Holdout()
    columns: ColumnNames = ColumnNames()
    config: str | None = None
    """The configuration of a Hugging Face data set, such as `3.0.0`."""
    limit: Limits = Limits()
    skip_blank: bool = False
    """Skip and count blank training and validation rows, and keep blank test rows. Otherwise each is an error."""
    overlap: Overlap = "stop"
    """Where test documents also stand in the training data: `stop`, `drop` them from training, or `keep` them."""
    lowercase: bool = False
    """Lower-case all text. The trained model remembers this."""
    max_source_length: Annotated[int, Field(ge=3)] | None = None
    """Cut documents to this many tokens. Default: the model's limit."""
    truncation: Truncation | None = None
    """Keep a long document's `head`, or its `head_tail` in halves. It must be set if over a quarter would be lost."""
    max_summary_length: Annotated[int, Field(ge=3)] = 256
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
    count: PositiveInt = 16
    """Candidates for each document. Their lengths and n-gram blocking come from `decode`."""
    groups: PositiveInt | None = None
    """Groups of diverse beam search; 1 is plain beam search. Default: one for each candidate."""
    diversity_penalty: NonNegativeFloat = 1.0
    """What a token loses for each beam of an earlier group that took it at the same step."""
    file: str | None = None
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
        if self.file and self.refresh_every:
            raise ValueError("set file or refresh_every, not both")
        if self.momentum and not self.refresh_every:
            raise ValueError("momentum is for online candidates, so set refresh_every too")
        return self


class ObjectiveConfig(Section):
    name: Annotated[str, _name_or_code("segre", *OBJECTIVE_DEFAULTS)] = "segre"
    """`segre`, or a baseline with one encoder: `mle`, `brio`, `gold_p`, `gold_s` or `slic`. Their defaults differ."""
    er_weight: NonNegativeFloat = 1.0
    """Weight of the loss over candidates: SeGRe's expected reward, or BRIO's or SLiC's ranking."""
    nll_weight: NonNegativeFloat = 0.05
    """Weight of the loss on the reference: its negative log-likelihood, GOLD's loss or SLiC's KL divergence."""
    nll_reduction: Literal["mean", "sum"] = "mean"
    """`mean` over tokens, or `sum` over each reference as in Eq. 2."""
    label_smoothing: Share = 0.0
    """Share of the NLL's target that is spread over the vocabulary."""
    coverage_weight: NonNegativeFloat = 0.0
    """Weight of the coverage loss, relative to the reference's NLL."""
    lexical_reward: Annotated[str, _name_or_code("rouge1", "new_tokens", "synonyms")] = "rouge1"
    """The gain in `rouge1` F1 over token ids; `new_tokens`, which is Eq. 7; or that with WordNet's `synonyms`."""
    semantic_reward: Literal["encoders", "bertscore"] = "encoders"
    """The gain in nearness among the momentum `encoders`' states (Eq. 6), or in `bertscore` F1."""
    semantic_share: Share = 0.5
    """Weight of the semantic reward against the lexical one (xi in Eq. 8). At 0 no momentum encoders run."""
    edit_weight: NonNegativeFloat = 0.0
    """Weight of an extra reward: how much nearer to the reference a candidate is in normalised edit distance."""
    agreement_weight: NonNegativeFloat = 0.0
    """Weight of an extra reward: how much a candidate agrees with the rest of its pool."""
    momentum: Share = 0.5
    """Share of the momentum encoders that each update keeps (mu in Eq. 12)."""
    scale: PositiveFloat = 5.0
    """Candidates are weighted by softmax(scale * log P / length^alpha). Eq. 10 has scale 1."""
    alpha: NonNegativeFloat = 1.0
    """The exponent in that formula. Eq. 10 has 0."""
    draft_rate: Share = 0.25
    """Share of documents whose candidates are scored as drafts and not as revisions."""
    quality: Literal["rouge_mean", "rouge_harmonic", "bertscore", "latent"] = "rouge_mean"
    """What BRIO and SLiC rank by: the mean of three ROUGE scores, the harmonic mean of -1 and -2, or a similarity."""
    margin: NonNegativeFloat = 0.001
    """Of BRIO's and SLiC's hinge losses."""
    slic_loss: Literal["rank", "margin", "list", "reward"] = "rank"
    """SLiC's calibration loss: `rank`, `margin`, `list` or `reward`."""
    regularizer: Literal["kl", "nll"] = "kl"
    """SLiC's loss on the reference: the `kl` divergence from the starting model, or the `nll`."""
    importance_floor: Share = 0.0
    """GOLD's least importance weight (u)."""
    reward_floor: NonNegativeFloat = 0.0
    """GOLD's least reward for a token (c)."""
    sync_every: PositiveInt = 5000
    """Updates between refreshes of the copy that gives GOLD's importance weights."""
    bertscore_model: str = "FacebookAI/roberta-large"
    """For BERTScore as a reward or a quality."""
    bertscore_layer: PositiveInt | None = None
    """Its layer. Default: the usual one for that model."""
    wordnet: str | None = None
    """A folder of WordNet's database files, for `synonyms`. Default: NLTK's, which `segre fetch` downloads."""

    @model_validator(mode="before")
    @classmethod
    def _with_own_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        return OBJECTIVE_DEFAULTS.get(values.get("name", ""), {}) | values


class Budget(Section):
    steps: NonNegativeInt | None = None
    """Updates to make. Setting this clears a recipe's `epochs`."""
    epochs: NonNegativeInt | None = None
    """Passes over the data. Setting this clears a recipe's `steps`. With neither, `train` makes one and `mle` none."""
    lr: PositiveFloat | None = None
    """The rate is lr * min(step^-0.5, step * warmup^-1.5). By default it peaks at 3.65e-5, or 7e-4 from scratch."""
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
    freeze: Freeze = "nothing"
    """`encoder` keeps the first encoder and the embeddings as they are."""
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
    revisions: NonNegativeInt = 3
    """Unless `decode.revisions` is set, validation tries up to this many, and the model stores the best number."""
    step_0_competes: bool = True
    """Whether `model/` may stay the untrained model if no later step beats it. Sweeps turn this off."""


class DecodeOptions(Section):
    """Each means what it does in `transformers`, and defaults to the checkpoint's generation config."""

    beams: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Beam width. Default: the checkpoint's."""
    revisions: NonNegativeInt | None = None
    """Most revisions of a draft. Default: the number that validation chose, and 0 for a plain BART."""
    min_length: NonNegativeInt | None = None
    """Fewest tokens before the end token, the decoder's start token included. Default: the checkpoint's."""
    max_length: Annotated[int, Field(ge=2)] | None = None
    """Most tokens, the start and end tokens included. Default: the checkpoint's, or 128 if it has none."""
    length_penalty: Annotated[float, Field(ge=-10, le=10)] | None = None
    """A finished beam's score is divided by its length to this power. Default: the checkpoint's."""
    no_repeat_ngram: NonNegativeInt | None = None
    """No n-gram of this size may repeat; 0 turns that off. Default: the checkpoint's."""
    mbr: Mbr | None = None
    """Keep the text that agrees most with the rest, among the `versions`, a search's `beams` or `diverse` ones."""
    batch_size: PositiveInt | None = None
    """Documents in one search. Lower it to save memory. Default: 32, or fewer with many beams."""

    @model_validator(mode="after")
    def _lengths_are_ordered(self) -> Self:
        if self.min_length is not None and self.max_length is not None and self.min_length > self.max_length:
            raise ValueError(f"min_length ({self.min_length}) exceeds max_length ({self.max_length})")
        return self


class DecodeConfig(DecodeOptions):
    lengths_from_data: bool = False
    """Take the length limits that are not set from the training references: their 5th and 99th percentiles."""


_ALSO_IN_MLE = {"label_smoothing", "coverage_weight"}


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
        # Without a baseline's own defaults, so that all objectives start from the same model.
        own = OBJECTIVE_DEFAULTS.get(self.objective.name, {})
        inherited = {key: value for key, value in self.objective if key in _ALSO_IN_MLE and value != own.get(key)}
        objective = ObjectiveConfig(name="mle", **inherited)
        train = dict(self.mle) | {"freeze": "nothing"}
        validation = {"step_0_competes": True, "revisions": ValidationConfig().revisions}
        return self.changed(objective=objective, train=train, validation=validation)
