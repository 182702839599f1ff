"""Objectives turn per-token scores into loss terms. The loop and the engines do not know which one runs."""

import torch

from segre_dist.config import ObjectiveConfig
from segre_dist.model.folder import ModelFolder
from segre_dist.model.weights import ReadWeight
from segre_dist.objectives.base import Objective, look_up
from segre_dist.objectives.brio import Brio
from segre_dist.objectives.coverage import Covered
from segre_dist.objectives.gold import Gold
from segre_dist.objectives.mle import Mle
from segre_dist.objectives.segre import SegreObjective
from segre_dist.objectives.slic import Slic

OBJECTIVES: dict[str, type[Objective]] = {
    "segre": SegreObjective,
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
    objective = objective_class(config)(config, pretrained, read, device)
    return Covered(objective) if config.coverage_weight else objective
