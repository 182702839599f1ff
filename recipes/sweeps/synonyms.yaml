# The paper's Table 6. For XSum: segre sweep synonyms base=paper_xsum
title: Synonyms in the lexical reward
base: paper_cnndm
points:
  SeGRe: {objective.lexical_reward: new_tokens}
  with synonyms: {objective.lexical_reward: synonyms}
