# The paper's Table 5.
title: Reward variants
base: paper_cnndm
settings:
  data.limit.train: 20000
  data.limit.test: 1000
  train.epochs: 5    # the paper does not say
points:
  SeGRe: {objective.lexical_reward: new_tokens, objective.semantic_reward: encoders}
  SeGRe-R: {objective.lexical_reward: rouge1, objective.semantic_reward: encoders}
  SeGRe-B: {objective.lexical_reward: new_tokens, objective.semantic_reward: bertscore}
  SeGRe-S: {objective.lexical_reward: rouge1, objective.semantic_reward: bertscore}
