# The rows of the paper's Table 1 that this project can train, on one budget and one search. The first model is the
# line of the untrained one. For XSum: segre sweep table1 base=xsum, and model.name=google/pegasus-xsum for its baselines.
title: SeGRe and its baselines
base: cnndm
settings:
  decode.reviser: generate    # as in the paper. With edit, every row is revised by edits
points:
  MLE: {objective.name: mle}
  GOLD-p: {objective.name: gold_p}
  GOLD-s: {objective.name: gold_s}
  BRIO: {objective.name: brio}
  SLiC: {objective.name: slic}
  MoCa: {objective.name: brio, candidates.refresh_every: 8, candidates.momentum: 0.99}
  SeGRe: {objective.name: segre}
