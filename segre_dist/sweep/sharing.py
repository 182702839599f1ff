"""What points have in common: an MLE stage, a pool of candidates, an untrained model. Each is made once.

Each is named by the settings that affect it. Its own stamp guards against an input that has changed under its name.
"""

from segre_dist.config import FROM_SCRATCH, Config, Holdout
from segre_dist.config.objectives import objective_config
from segre_dist.config.section import EVERYTHING, Result
from segre_dist.objectives import objective_class, unused_settings
from segre_dist.store.stamp import Stamp


def untrained(config: Config) -> Config:
    """A run of no steps, which scores the model that the point's main stage starts from."""
    mle = config.for_mle()
    return config.changed(
        objective=mle.objective if mle else objective_config(name="mle"),
        train={"steps": 0, "epochs": None, "freeze": "nothing"},
        validation={"step_0_competes": True},
        decode={"revisions": None, "reviser": None, "judge": None},
    )


def _name(kind: str, config: Config, *results: Result, after: str | None = None) -> str:
    stamp, data = Stamp.of(config, *results, planned=True), config.data
    is_random = config.model.name == FROM_SCRATCH
    # Then one split decides what another holds, or the model, or the search.
    if is_random or data.overlap == "drop" or data.holdout != Holdout() or config.decode.lengths_from_data:
        whole = Stamp.of(config, *EVERYTHING, planned=True)
        others = {key: x for key, x in whole.values.items() if key.startswith("data.") or (is_random and key == "seed")}
        stamp = Stamp(stamp.values | others, whole.defaults)
    return f"{kind}-{(stamp.without(*unused_settings(config)) | {'after': after}).short_hash()}"


def shared_names(config: Config) -> dict[str, str]:
    """By kind."""
    mle = config.for_mle()
    names = {"mle": _name("mle", mle, "weights", "validation")} if mle else {}
    if objective_class(config.objective).uses_candidates and not config.candidates.refresh_every:
        names["candidates"] = _name("candidates", config, "candidates", after=names.get("mle"))
    scored: Result = "predictions" if config.data.has("test") else "validation"
    return names | {"untrained": _name("untrained", untrained(config), scored, after=names.get("mle"))}
