"""The settings of each objective. Where a baseline's defaults differ, they are its authors' for CNN/DailyMail."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, NonNegativeFloat, PositiveFloat, PositiveInt, create_model, model_validator

from segre_dist.config.section import Affects, Section, Share
from segre_dist.errors import suggestion


def _name_or_code(*names: str) -> AfterValidator:
    """One of the names, or module:attribute for a user's own code."""

    def check(value: str) -> str:
        if value not in names and ":" not in value:
            raise ValueError(f"{value} is unknown. {suggestion(value, names)} Your own is named as module:attribute")
        return value

    return AfterValidator(check)


FAITHFULNESS_MODEL = "facebook/bart-large-mnli"


def reward_weights(rewards: str | None) -> dict[str, float]:
    weights = {}
    for name, _, weight in (part.strip().partition("=") for part in (rewards or "").split(",") if part.strip()):
        if (name != "faithfulness" and ":" not in name) or name in weights or not math.isfinite(float(weight or 1)):
            raise ValueError(f"{name}: expected faithfulness or module:function, each once, with =WEIGHT or without")
        weights[name] = float(weight or 1)
    return weights


def _checked_rewards(rewards: str | None) -> str | None:
    return rewards if reward_weights(rewards) else None


class ObjectiveConfig(Section):
    affects = Affects("weights")

    name: Annotated[str, _name_or_code("segre", "segre_rank", "mle", "brio", "gold_p", "gold_s", "slic")] = "segre"
    """`segre`, `segre_rank`, or a baseline: `mle`, `brio`, `gold_p`, `gold_s` or `slic`. Their defaults differ."""
    nll_weight: NonNegativeFloat = 0.05
    """Weight of the loss on the reference: its negative log-likelihood, GOLD's loss or SLiC's KL divergence."""
    nll_reduction: Literal["mean", "sum"] = "mean"
    """`mean` over tokens, or `sum` over each reference as in Eq. 2."""
    label_smoothing: Share = 0.0
    """Share of the NLL's target that is spread over the vocabulary."""
    coverage_weight: NonNegativeFloat = 0.0
    """Weight of the coverage loss, relative to the reference's NLL."""


class PoolConfig(ObjectiveConfig):
    er_weight: NonNegativeFloat = 1.0
    """Weight of the loss over candidates: SeGRe's expected reward, or BRIO's or SLiC's ranking."""
    scale: PositiveFloat = 5.0
    """Candidates are weighted by softmax(scale * log P / length^alpha). Eq. 10 has scale 1."""
    alpha: NonNegativeFloat = 1.0
    """The exponent in that formula. Eq. 10 has 0."""
    bertscore_model: str = "FacebookAI/roberta-large"
    """For BERTScore as a reward or a quality."""
    bertscore_layer: PositiveInt | None = None
    """Its layer. Default: the usual one for that model."""
    rewards: Annotated[str | None, AfterValidator(_checked_rewards)] = None
    """Added to SeGRe's reward or a ranking's quality, with weights: such as `faithfulness=0.5,mine:function=2`."""
    faithfulness_model: str = FAITHFULNESS_MODEL
    """The entailment classifier of that reward."""


class SegreConfig(PoolConfig):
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
    revision_pool: Literal["candidates", "edits"] = "candidates"
    """What is scored as a draft's revisions: the `candidates`, or `edits` of it, beside the candidates as drafts."""
    draft_rate: Share = 0.25
    """With `revision_pool=candidates`, the share of documents whose candidates are scored as drafts."""
    wordnet: str | None = None
    """A folder of WordNet's database files, for `synonyms`. Default: NLTK's, which `segre fetch` downloads."""

    @model_validator(mode="after")
    def _edits_have_their_rewards(self) -> Self:
        uses_bertscore = self.semantic_reward == "bertscore" and self.semantic_share
        if self.revision_pool == "edits" and (uses_bertscore or self.agreement_weight or self.rewards):
            raise ValueError(
                "revision_pool=edits works with neither semantic_reward=bertscore, agreement_weight nor rewards"
            )
        return self


class MarginConfig(PoolConfig):
    margin: NonNegativeFloat = 0.001
    """Of the ranking losses."""


class SegreRankingConfig(MarginConfig, SegreConfig):
    pass


class RankingConfig(MarginConfig):
    quality: Literal["rouge_mean", "rouge_harmonic", "bertscore", "latent"] = "rouge_mean"
    """What BRIO and SLiC rank by: the mean of three ROUGE scores, the harmonic mean of -1 and -2, or a similarity."""


class CalibrationConfig(RankingConfig):
    slic_loss: Literal["rank", "margin", "list", "reward"] = "rank"
    """SLiC's calibration loss: `rank`, `margin`, `list` or `reward`."""
    regularizer: Literal["kl", "nll"] = "kl"
    """SLiC's loss on the reference: the `kl` divergence from the starting model, or the `nll`."""


class GoldConfig(ObjectiveConfig):
    importance_floor: Share = 0.0
    """GOLD's least importance weight (u)."""
    reward_floor: NonNegativeFloat = 0.0
    """GOLD's least reward for a token (c)."""
    sync_every: PositiveInt = 5000
    """Updates between refreshes of the copy that gives GOLD's importance weights."""


class AnyObjectiveConfig(GoldConfig, CalibrationConfig, SegreConfig):
    """A user's own objective may read any of them."""


def _with_defaults[C: ObjectiveConfig](base: type[C], **defaults: Any) -> type[C]:
    fields: dict[str, Any] = {key: (base.model_fields[key].rebuild_annotation(), x) for key, x in defaults.items()}
    return create_model(base.__name__, __base__=base, **fields)


_BRIO = {"er_weight": 10.0, "nll_weight": 0.1, "label_smoothing": 0.1, "scale": 1.0, "alpha": 2.0}
_SETTINGS: dict[str, type[ObjectiveConfig]] = {
    "segre": SegreConfig,
    "segre_rank": _with_defaults(SegreRankingConfig, **_BRIO, revision_pool="edits"),
    "mle": _with_defaults(ObjectiveConfig, nll_weight=1.0),
    "brio": _with_defaults(RankingConfig, **_BRIO),
    "gold_p": _with_defaults(GoldConfig, nll_weight=1.0, label_smoothing=0.1, reward_floor=1.0),
    "gold_s": _with_defaults(GoldConfig, nll_weight=1.0, label_smoothing=0.1, importance_floor=0.1),
    "slic": _with_defaults(CalibrationConfig, nll_weight=1.0, scale=1.0, alpha=0.0, margin=1.0, quality="latent"),
}


def objective_config(**given: Any) -> Any:
    """The settings of the objective that they name, with its defaults. The others are checked, and left out."""
    kind = _SETTINGS.get(AnyObjectiveConfig(**given).name, AnyObjectiveConfig)
    return kind(**{key: value for key, value in given.items() if key in kind.model_fields})
