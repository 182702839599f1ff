"""Objectives turn per-token scores into loss terms. The loop and the engines do not know which one runs."""

import ast
import inspect
import sys
from pathlib import Path

import torch

from segre_dist.config import Config, DataConfig
from segre_dist.config.objectives import ObjectiveConfig, reward_weights
from segre_dist.metrics.own import look_up
from segre_dist.model.folder import ModelFolder
from segre_dist.model.weights import ReadWeight
from segre_dist.objectives.base import Objective
from segre_dist.objectives.brio import Brio
from segre_dist.objectives.gold import Gold
from segre_dist.objectives.mle import Mle
from segre_dist.objectives.segre import SegreObjective, SegreRanking
from segre_dist.objectives.slic import Slic
from segre_dist.store.records import digest

OBJECTIVES: dict[str, type[Objective]] = {
    "segre": SegreObjective,
    "segre_rank": SegreRanking,
    "mle": Mle,
    "brio": Brio,
    "gold_p": Gold,
    "gold_s": Gold,
    "slic": Slic,
}


def objective_class(config: ObjectiveConfig) -> type[Objective]:
    return look_up("objective.name", config.name, OBJECTIVES)


def build_objective(
    config: ObjectiveConfig, pretrained: ModelFolder, read: ReadWeight, device: torch.device
) -> Objective:
    return objective_class(config)(config, pretrained, read, device)


def may_revise(config: Config) -> bool:
    """A baseline stays as its authors made it, unless edits are asked for."""
    return objective_class(config.objective).revises or config.decode.reviser == "edit"


def unused_settings(config: Config) -> list[str]:
    """The starts of the keys that cannot affect a run with this objective."""
    objective = objective_class(config.objective)
    return (
        ["model.revision_memory", "model.drafts"] * (not objective.revises)
        + ["validation.revisions", "decode.revisions", "decode.reviser", "decode.judge"] * (not may_revise(config))
        + ["candidates."] * (not objective.uses_candidates)
    )


def own_code(config: ObjectiveConfig) -> dict[str, str]:
    """For a stamp: a hash of each module that is named as module:attribute, apart from its layout and comments."""
    sources = {}
    named = [(key, name) for key, name in config if key in ("name", "lexical_reward")]
    for key, name in [*named, *(("rewards", name) for name in reward_weights(getattr(config, "rewards", None)))]:
        if ":" in name:
            look_up(f"objective.{key}", name, {})
            module = name.partition(":")[0]
            sources[module] = Path(inspect.getfile(sys.modules[module])).read_bytes()
    return {f"the code of {module}": digest(ast.unparse(ast.parse(source))) for module, source in sources.items()}


def note_keys(config: Config) -> dict[str, str]:
    """Under which a pool stores each of the objective's notes."""
    objective, limit = config.objective, config.data.max_summary_length
    cut = [] if limit == DataConfig.model_fields["max_summary_length"].default else [limit]
    words = [config.rouge.tokenizer] if config.rouge.tokenizer else []
    return {
        name: f"{note.name}-{digest(note.depends_on(objective), *cut, *words, *own_code(objective).values())[:8]}"
        for name, note in objective_class(objective).notes(objective).items()
    }
