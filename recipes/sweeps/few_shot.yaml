# The paper's Figure 4, with the project's defaults: the paper gives no settings for it.
title: Few-shot training
base: cnndm
settings:
  train.epochs: 5
  decode.reviser: generate
points:
  BART: {objective.name: mle}
  GOLD: {objective.name: gold_s}
  SeGRe: {objective.name: segre}
grid:
  data.limit.train: [10, 100, 1000, 10000]
